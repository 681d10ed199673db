"""Installs in which something is missing, or nothing can be written."""

import os
import subprocess
import sys
from importlib.metadata import version

import polars as pl
import pytest
from servers import running, wait_until
from shops import purchases

import nextpick


def test_the_version_is_told_without_loading_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "nextpick", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"nextpick {version('nextpick')}\n"
    assert nextpick.__version__ == version("nextpick")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported.isdisjoint({"numpy", "numba", "polars"})


# Root may write anywhere, so Python itself refuses. Only the output's folder stays open.
READ_ONLY = """
import errno, os, sys

def refuse_writes(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(arguments[0], int):
        if not os.path.abspath(arguments[0]).startswith((os.environ["WRITABLE"], os.devnull)):
            raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse_writes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere CatBoost's trees pass through a temporary folder")
def test_lists_are_written_and_served_where_nothing_else_can_be_written(tmp_path):
    model = purchases().fit()
    model.save(tmp_path / "model")
    expected = model.recommend().drop("score")
    (tmp_path / "out").mkdir()
    (tmp_path / "sitecustomize.py").write_text(READ_ONLY)
    variables = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "WRITABLE": str(tmp_path / "out"),
        **dict.fromkeys(("HOME", "TMPDIR"), str(tmp_path / "sitecustomize.py" / "nowhere")),
    }
    command = [sys.executable, "-m", "nextpick", "recommend", "model", "--out", "out/lists.csv"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)
    assert pl.read_csv(tmp_path / "out" / "lists.csv").drop("score").rows() == expected.rows()
    with running(tmp_path / "model", "--workers", "2", **variables) as (client, process):
        wait_until(lambda: client.post("/recommend", json={}).status_code == 200)
        assert client.get("/metrics").status_code == 200
        assert any("No temporary folder" in line for line in process.stderr)


def test_a_failed_import_shows_its_cause(monkeypatch):
    def lacking(name):
        raise AttributeError("module 'os' has no attribute 'something'")

    monkeypatch.setattr("nextpick.import_module", lacking)
    with pytest.raises(ImportError, match="no attribute 'something'"):
        from nextpick import Recommender  # noqa: F401
