"""Small files that unpack to more than the disk holds are refused early."""

import bz2
import gzip
import lzma
import shutil
import tracemalloc
import zipfile
from types import SimpleNamespace

import pyarrow as pa
import pytest

from nextpick import InputError
from nextpick.io.files.sources import read_parts
from nextpick.runtime import spill

BLOCK = b"ann,mug,2024-05-01\n" * 50_000
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def with_free_disk(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=size))
    monkeypatch.setattr(spill, "resident_memory", lambda: 0)


def peak_while_refusing(path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name} unpacks to about"):
            read_parts(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_forty_gigabytes_in_many_members_are_refused_from_a_sample(tmp_path, monkeypatch):
    with_free_disk(monkeypatch, 70 * 10**9)
    path = tmp_path / "log.csv.zst"
    path.write_bytes(COMPRESSORS["zst"](BLOCK) * 42_000)
    assert peak_while_refusing(path) < 300e6


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch, extension):
    with_free_disk(monkeypatch, 30 * 10**6)
    path = tmp_path / f"log.csv.{extension}"
    path.write_bytes(COMPRESSORS[extension](BLOCK) * 1000)
    assert peak_while_refusing(path) < 30e6


def test_an_archives_members_count_together(tmp_path, monkeypatch):
    with_free_disk(monkeypatch, 30 * 10**6)
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(20):
            archive.writestr(f"{number}.csv", BLOCK)
    assert peak_while_refusing(tmp_path / "log.zip") < len(BLOCK)


def test_a_table_that_outgrows_the_disk_ends_in_a_message(tmp_path, monkeypatch):
    with_free_disk(monkeypatch, 30 * 10**6)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"user,item,time\n" + BLOCK * 5))
    with pytest.raises(InputError, match="GB of disk in"):
        read_parts(tmp_path)


def test_a_json_document_that_cannot_be_held_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nextpick.runtime.limits.memory_limit", lambda: 100)
    (tmp_path / "log.json").write_text('[{"user": "ann", "item": "mug"}]')
    with pytest.raises(InputError, match=r"log.json can only be read whole.* JSON Lines"):
        read_parts(tmp_path)
