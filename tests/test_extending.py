"""The manual's examples, run from the page itself."""

import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import ITEMS, log_of, name, purchases, quick

from nextpick import InputError, ModelError, Recommender, Signal, Source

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


def fit_with(monkeypatch, propose=lambda queries: {}, describe=lambda candidates: {}):
    monkeypatch.setattr(Signal, "kinds", dict(Signal.kinds))

    class Own(Signal):
        kind: str = "own"

        def propose(self, state, queries):
            return propose(queries)

        def describe(self, state, queries, candidates):
            return describe(candidates)

    return Recommender("purchase", recipe=quick(), signals={"own": Own()}).fit(purchases().events)


@pytest.mark.parametrize(("query", "items"), [([-1], [0]), ([10**8], [0]), ([0], [10**8]), ([0, 0], [0])])
def test_entries_outside_the_queries_or_the_items_are_refused(monkeypatch, query, items):
    with pytest.raises(InputError, match=r"Source\.of"):
        fit_with(monkeypatch, propose=lambda queries: {"x": Source.of(queries, query, items, 1.0, 1)})


def test_a_feature_is_one_number_or_one_for_each_candidate(monkeypatch):
    assert len(fit_with(monkeypatch, describe=lambda candidates: {"x": 1.0}).recommend())
    with pytest.raises(InputError, match=r"'own\.x' has 2 values"):
        fit_with(monkeypatch, describe=lambda candidates: {"x": [1, 2]})


def test_a_feature_cannot_take_the_name_of_a_source(monkeypatch):
    with pytest.raises(InputError, match=r"named 'own\.x'"):
        fit_with(monkeypatch, lambda queries: {"x": Source.of(queries, [0], [0], 1.0, 1)}, lambda c: {"x": c.items})
