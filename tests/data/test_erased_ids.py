from hashlib import blake2b

import polars as pl
import pytest

from nextpick.data.erasure import Erased


@pytest.mark.parametrize(
    ("erased", "everyone", "covered"),
    [
        (["007"], None, {"007": True, "7": True, "07": True, "70": False}),
        ([7], None, {"7": True, "007": True, "8": False}),
        (["Ab"], ["Ab", "cd"], {"Ab": True, "AB": True, "cd": False}),
        (["007"], ["007", "7"], {"007": True, "7": False}),  # two customers
        (["Ann@shop"], ["Ann@shop", "ann@shop"], {"Ann@shop": True, "ann@shop": True}),
    ],
)
def test_other_spellings_are_covered_unless_they_are_someone_else(erased, everyone, covered):
    record = Erased.of(pl.Series(erased), everyone and pl.Series(everyone))
    assert record.covers(pl.Series([*covered, None])).tolist() == [*covered.values(), False]
    assert {key: record.covers_one(key) for key in covered} == covered


def test_records_add_up_and_come_apart():
    ann, bo = Erased.of(pl.Series(["ann"])), Erased.of(pl.Series(["bo"]))
    users = pl.Series(["ann", "bo", "cy"])
    assert (ann | bo).covers(users).tolist() == [True, True, False]
    assert ((ann | bo) - ann).covers(users).tolist() == [False, True, False]
    assert not ann - ann
    assert not Erased().covers(users).any()


def test_the_digests_in_stored_models_keep_their_meaning():
    """Were they to change, an erased customer would come back with the next file."""
    exact = blake2b(b"007", digest_size=12, person=b"nextpick-erased").hexdigest()
    loose = blake2b(b"7", digest_size=12, person=b"nextpick-loosely").hexdigest()
    assert Erased.of(pl.Series(["007"])).digests == {exact, loose}
