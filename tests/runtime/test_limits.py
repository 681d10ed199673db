from types import SimpleNamespace

import pytest

from nextpick.errors import InputError
from nextpick.runtime import limits

GIGABYTE = 10**9


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Of 2 GB of memory, 1 GB is for work and 1 GB for arrays. The disk has 6 GB free."""
    monkeypatch.setattr(limits, "memory_limit", lambda: 2 * GIGABYTE)
    monkeypatch.setattr(limits, "working_memory", lambda: GIGABYTE)
    monkeypatch.setattr(limits, "memory_for_arrays", lambda: GIGABYTE)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=6 * GIGABYTE))


@pytest.mark.parametrize(
    ("check", "most", "message"),
    [
        (lambda rows: limits.check_shape("sales", rows, 1), limits.MAX_ROWS, "rows; the limit is"),
        (lambda columns: limits.check_shape("sales", 1, columns), 10_000, "has 10,001 columns"),
        (lambda size: limits.check_size("sales", size), 7 * GIGABYTE, "needs 6.0 GB of disk"),
        (lambda events: limits.check_log_fits("sales", events), 7 * GIGABYTE // 34, "needs 6.0 GB of disk"),
        (lambda size: limits.check_read_whole("sales", size, "Split it"), 2 * GIGABYTE, "of memory. Split it."),
        (lambda cells: limits.check_cells("sales", cells), 62_500_000, "too many for 2.0 GB"),
        (lambda size: limits.check_workbook_bytes("sales", size), 2 * GIGABYTE, "the limit is 2.0 GB"),
    ],
)
def test_the_limit_passes_and_one_more_is_refused(check, most, message):
    check(most)
    with pytest.raises(InputError, match=f"sales.*{message}"):
        check(most + 1)


def test_a_log_that_the_memory_cannot_sort_names_the_flag():
    with pytest.raises(InputError, match=r"500,000,001 events, is too long .* Raise --memory"):
        limits.check_log_fits("sales", 500_000_001)


def test_a_file_may_unpack_to_a_third_of_the_disk_or_else_to_the_memory(monkeypatch):
    def no_folder(_):
        raise FileNotFoundError

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=30 * GIGABYTE))
    assert limits.unpacked_limit() == 10 * GIGABYTE
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    assert limits.unpacked_limit() == GIGABYTE
    monkeypatch.setattr("shutil.disk_usage", no_folder)
    assert limits.unpacked_limit() == 2 * GIGABYTE
