"""Workbooks keep every id, hold no formula, and are refused where rows would be lost."""

import zipfile

import polars as pl
import pytest

from nextpick.errors import InputError
from nextpick.io import workbook_writing
from nextpick.io.writing import write_table


def test_text_stays_text_and_long_numbers_stay_whole(tmp_path):
    texts = ["=1+1", "{=A1}", "https://a.example", "007", "<r><f>1</f></r>"]
    frame = pl.DataFrame({"user": 2**62 + 1, "=name": texts}).with_columns(
        barcode=pl.lit(4006381333931123457),
        score=pl.Series([0.1, None, float("nan"), float("inf"), 2], dtype=pl.Float32),
    )
    assert write_table(frame.iter_slices(2), tmp_path / "a.xlsx") == 5
    found = pl.read_excel(tmp_path / "a.xlsx").to_dict(as_series=False)
    assert found == {
        "user": [str(2**62 + 1)] * 5,
        "=name": texts,
        "barcode": ["4006381333931123457"] * 5,
        "score": [0.1, None, None, None, 2],
    }
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(("texts", "message"), [(["a"] * 4, "sheet holds 3 rows"), (["a" * 32_768], "cell holds")])
def test_what_does_not_fit_is_refused_and_the_old_file_stays(tmp_path, monkeypatch, texts, message):
    monkeypatch.setattr(workbook_writing, "MAX_ROWS", 3)
    path = tmp_path / "a.xlsx"
    assert write_table([pl.DataFrame({"name": ["a"] * 3})], path) == 3
    before = path.read_bytes()
    with pytest.raises(InputError, match=f"{message}.*Nothing was written"):
        write_table(pl.DataFrame({"name": texts}).iter_slices(2), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
