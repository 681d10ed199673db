"""The manual's examples, run from the page itself."""

import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import ITEMS, log_of, name, purchases

from nextpick import ModelError, Recommender, Signal

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


def test_the_examples_are_learnt_from_explained_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Signal, "kinds", dict(Signal.kinds))
    rows = [(name(at), 10.0 + at) for at in range(ITEMS)] + [("old", 1.0), ("new", 2.0)]
    given = {
        "events": pl.concat([purchases().events.drop("price"), log_of(("ann", "old", 54))]),
        "items": pl.DataFrame(rows, schema=["item", "price"], orient="row"),
    }
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), given)

    assert ("new", "the next step up from old") in given["lists"].filter(user="ann").select("item", "reason").rows()
    assert {"price", "upgrades"} <= set(given["report"].metrics["families"])
    assert_frame_equal(Recommender.load("model").recommend(explain=True), given["lists"])
    del Signal.kinds["upgrades"]
    with pytest.raises(ModelError, match="not 'upgrades'"):
        Recommender.load("model")
