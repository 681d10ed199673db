import numpy as np
import polars as pl
import pytest

from nextpick.data.ids import UNKNOWN, Ids, id_keys


def table(values, dtype=None):
    return Ids().extended(pl.Series(values, dtype=dtype))


def test_keys_equate_spellings_of_a_number_but_keep_leading_zeros():
    assert id_keys(pl.Series(["7", " 7 ", "7.0", "007", "7.5", "7.0a"])).to_list() == [*"777", "007", "7.5", "7.0a"]
    assert id_keys(pl.Series([7.0, 7.5, None])).to_list() == ["7", "7.5", None]


def test_codes_depend_on_neither_order_nor_type():
    asked = pl.Series([2, 10, 33])
    for given in ([33, 2, 10, 2], ["10", "33", "2"], [10.0, 2.0, 33.0]):
        assert table(given).encode(asked).tolist() == [0, 1, 2]


@pytest.mark.parametrize("copies", [1, 50], ids=["few", "many"])
@pytest.mark.parametrize("asked", [pl.Int64, pl.UInt16, pl.Float64, pl.String, pl.Categorical], ids=str)
@pytest.mark.parametrize("stored", [pl.Int8, pl.Int64, pl.Int128, pl.Float64, pl.String], ids=str)
def test_encoding_finds_known_ids_and_marks_the_rest(stored, asked, copies):
    ids = Ids().extended(pl.Series([5, 0]).cast(stored))
    wanted = pl.Series([5, None, 261, 0] * copies)  # 261 wraps round to 5 in a byte
    wanted = wanted.cast(pl.String).cast(asked) if asked == pl.Categorical else wanted.cast(asked)
    assert ids.encode(wanted).tolist() == [1, UNKNOWN, UNKNOWN, 0] * copies


@pytest.mark.parametrize("values", [["007", "7", "é", "N86358"], [0, -3, 2**62 + 1, 2**62]])
def test_ids_come_out_as_they_went_in(values):
    ids = table(values)
    assert ids.decode(ids.encode(pl.Series(values))).to_list() == values


def test_a_negative_code_decodes_to_null():
    assert table(["a"]).decode(np.array([0, -1], np.int32)).to_list() == ["a", None]


def test_extending_never_moves_a_code():
    assert table([5, 9]).extended(pl.Series(["9", "1", None])).values.to_list() == [5, 9, 1]


@pytest.mark.parametrize("new", ["N1", "007", "1.5"])
def test_a_table_of_numbers_turns_to_text_for_an_id_that_is_no_such_number(new):
    assert table([7]).extended(pl.Series([new])).values.to_list() == ["7", new]


def test_codes_given_while_extending_are_those_of_the_extended_table():
    asked = pl.Series(["z", "b", "10", "9", "z"])
    extended, codes = table(["a", "b"]).extended_with_codes(asked)
    assert codes.tolist() == extended.encode(asked).tolist()
    assert extended.decode(codes).to_list() == asked.to_list()


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Int64, pl.UInt64, pl.Int128], ids=str)
def test_a_long_table_of_numbers_is_searched_with_the_same_result(monkeypatch, dtype):
    ids = table([0, 7, 90], dtype).extended(pl.Series([40]))
    asked = [40, "7", " 90.0", "007", "+7", "-0", 8, -1, 91, 2**70, "x", None, 0]
    expected = [3, 1, 2, *[UNKNOWN] * 9, 0]
    assert ids.encode_few(asked).tolist() == expected
    monkeypatch.setattr("nextpick.data.ids._IN_DICTIONARY", 2)
    assert ids.encode_few(asked).tolist() == expected


@pytest.mark.parametrize("stored", [[3, 0, 9], [3, -4, 9], [3, 2**40, 9]], ids=["close", "negative", "far apart"])
def test_many_numbers_are_encoded_alike_however_they_lie(monkeypatch, stored):
    monkeypatch.setattr("nextpick.runtime.long_tables.SLICE_ROWS", 70)
    asked = [9, 10, -4, None, 2**40, 0, 3, 2**32 + 3] * 20
    assert Ids(pl.Series(stored)).encode(pl.Series(asked)).tolist() == [
        stored.index(value) if value in stored else UNKNOWN for value in asked
    ]


def test_ids_that_share_a_hash_are_told_apart(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda ids: ids.str.len_bytes().fill_null(0).cast(pl.UInt64))
    stored = [f"u{number}" for number in range(120)]
    assert Ids(pl.Series(stored)).encode(pl.Series([*stored, "x1", None])).tolist() == [*range(120), UNKNOWN, UNKNOWN]


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["Ab1", "007", "0", "12", "ab2", "AB2"], [0, 1, 1, 2, 3, 4, UNKNOWN]),
        ([7, 0, 12], [UNKNOWN, 0, 0, 1, 2, UNKNOWN, UNKNOWN]),
    ],
)
def test_a_request_and_a_file_find_the_same_ids_in_other_spellings(known, expected):
    ids = Ids(pl.Series(known))
    asked = ["aB1", "7", " 07.0", "000", "0012", "Ab2", "70"]
    assert ids.encode_few_loosely(asked).tolist() == expected
    assert ids.encode_loosely(pl.Series(asked * 20)).tolist() == expected * 20


def test_a_stored_address_in_two_letter_cases_keeps_both_codes():
    ids = Ids(pl.Series(["Ann@x.org", "ann@x.org", "bob@x.org"]))
    wanted = ["ann@x.org", "Ann@x.org", "BOB@x.org"]
    assert ids.encode(pl.Series(wanted)).tolist() == [1, 0, 2]
    assert ids.encode(pl.Series(wanted * 50)).tolist() == [1, 0, 2] * 50
