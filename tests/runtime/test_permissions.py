import errno
import os
import stat
from pathlib import Path
from unittest.mock import Mock

import pytest

from nextpick.runtime import permissions
from nextpick.runtime.permissions import close_to_others, close_tree_to_others

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no such bits")


def file_with(path, mode):
    path.touch()
    path.chmod(mode)
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(("before", "after"), [(0o666, 0o660), (0o755, 0o750), (0o400, 0o400)])
def test_owner_and_group_keep_what_they_had(tmp_path, before, after):
    file = file_with(tmp_path / "lists.csv", before)
    close_to_others(file)
    assert mode_of(file) == after


def test_a_tree_is_closed_but_not_what_its_links_point_to(tmp_path):
    outside = file_with(tmp_path / "outside", 0o644)
    model = tmp_path / "model"
    content = model / "content"
    content.mkdir(parents=True)
    for folder in (model, content):
        folder.chmod(0o755)
    log = file_with(content / "log", 0o644)
    (model / "link").symlink_to(outside)
    close_tree_to_others(model)
    assert [mode_of(path) for path in (model, content, log, outside)] == [0o750, 0o750, 0o640, 0o644]


def test_a_file_that_cannot_be_closed_is_a_warning_and_a_missing_one_is_not(tmp_path, monkeypatch):
    file = file_with(tmp_path / "lists.csv", 0o644)
    logger = Mock()
    monkeypatch.setattr(permissions, "logger", logger)
    monkeypatch.setattr(Path, "chmod", Mock(side_effect=PermissionError(errno.EPERM, "Not permitted")))
    close_to_others(tmp_path / "gone")
    close_to_others(file)
    assert [call.args[1:] for call in logger.warning.call_args_list] == [(file, "Not permitted")]
