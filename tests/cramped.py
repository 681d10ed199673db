"""Makes a small log take the paths of one that is larger than the memory."""

from nextpick.data import log
from nextpick.io.files import file
from nextpick.runtime import long_tables, spill
from nextpick.signals.covisit import pair_index


def cramp(monkeypatch, rows=250):
    """Partitions and slices of so many rows, with every array of any size in a scratch file."""
    monkeypatch.setattr(log, "PARTITION_EVENTS", rows)
    monkeypatch.setattr(long_tables, "SLICE_ROWS", rows)
    monkeypatch.setattr(long_tables, "_LEAST_EXTENT", 2**16)
    monkeypatch.setattr(pair_index, "_SMALLEST_BAND", 1)
    monkeypatch.setattr(pair_index, "working_memory", lambda: 100 * rows)
    monkeypatch.setattr(file, "_IN_MEMORY", rows)
    monkeypatch.setattr(spill, "SMALL", 2 * rows)
    monkeypatch.setattr(spill, "resident_memory", lambda: 0)
