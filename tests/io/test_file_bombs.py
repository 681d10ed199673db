"""Small files that unpack to more than the memory holds are refused early."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile

import pyarrow as pa
import pytest

from nextpick import InputError
from nextpick.io.files.sources import read_parts
from nextpick.runtime import limits

BLOCK = b"ann,mug,2024-05-01\n" * 50_000
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def peak_while_refusing(path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name} unpacks to about"):
            read_parts(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_forty_gigabytes_in_many_members_are_refused_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 5 * 10**9)
    path = tmp_path / "log.csv.zst"
    path.write_bytes(COMPRESSORS["zst"](BLOCK) * 42_000)
    assert peak_while_refusing(path) < 300e6


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(limits, "memory_limit", lambda: 30 * 10**6)
    path = tmp_path / f"log.csv.{extension}"
    path.write_bytes(COMPRESSORS[extension](BLOCK) * 1000)
    assert peak_while_refusing(path) < 30e6


def test_an_archives_members_count_together(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 30 * 10**6)
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(20):
            archive.writestr(f"{number}.csv", BLOCK)
    assert peak_while_refusing(tmp_path / "log.zip") < len(BLOCK)


def test_a_folders_compressed_files_count_together(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 10 * 10**6)
    for number in range(20):
        (tmp_path / f"{number}.csv.gz").write_bytes(gzip.compress(b"user,item,time\n" + BLOCK))
    with pytest.raises(InputError, match="cells, too many"):
        read_parts(tmp_path)


def test_cells_that_take_a_byte_each_count_as_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 30 * 10**6)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"user,item,time\n" + b"\n" * 10**6))
    with pytest.raises(InputError, match="cells, too many"):
        read_parts(tmp_path / "log.csv.gz")
