"""The manual's examples, run from the page itself."""

import re
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import ITEMS, log_of, name, purchases, quick

from nextpick import InputError, ModelError, Recommender, Signal, Source
from nextpick.rankers import Ranker, Scorer
from nextpick.runtime.registry import Kinds

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "extending.md"


def test_the_examples_are_learnt_from_explained_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Signal, "kinds", Kinds(Signal.kinds))
    rows = [(name(at), 10.0 + at) for at in range(ITEMS)] + [("old", 1.0), ("new", 2.0)]
    given = {
        "events": pl.concat([purchases().events.drop("price"), log_of(("ann", "old", 54))]),
        "items": pl.DataFrame(rows, schema=["item", "price"], orient="row"),
    }
    given["items"].select("item", margin=pl.col("price") % 3).write_csv("margins.csv")
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), given)

    assert ("new", "the next step up from old") in given["lists"].filter(user="ann").select("item", "reason").rows()
    assert {"price", "upgrades"} <= set(given["report"].metrics["families"])
    assert given["table"].filter(item="new")["margins.margin"].to_list() == [2]
    assert_frame_equal(Recommender.load("model").recommend(explain=True), given["lists"])
    del Signal.kinds["upgrades"]
    with pytest.raises(ModelError, match="not 'upgrades'"):
        Recommender.load("model")


def fit_with(monkeypatch, propose=lambda queries: {}, describe=lambda candidates: {}):
    monkeypatch.setattr(Signal, "kinds", Kinds(Signal.kinds))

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


@pytest.fixture
def own_kinds(monkeypatch):
    for family in (Signal, Ranker, Scorer):
        monkeypatch.setattr(family, "kinds", Kinds(family.kinds))


@pytest.mark.parametrize("parent", [Signal, Signal.kinds["popularity"], Ranker.kinds["catboost"]])
def test_a_subclass_with_no_kind_of_its_own_is_only_a_base(own_kinds, parent):
    class Base(parent):
        pass

    class Named(Base):
        kind: str = "named"

    for settings in ({}, {"kind": "popularity"}):
        with pytest.raises(InputError, match="Base has no kind of its own"):
            Base(**settings)
    assert parent.kinds[Named().kind] is Named


@pytest.mark.parametrize(("parent", "taken"), [(Signal, "history"), (Ranker, "catboost"), (Scorer, "average")])
def test_a_kind_that_is_taken_is_refused(own_kinds, parent, taken):
    holder = parent.kinds[taken]
    with pytest.raises(InputError, match=f"'{taken}', which belongs to nextpick"):

        class Mine(parent):
            kind: str = taken

    assert parent.kinds[taken] is holder


def test_a_class_may_be_defined_again_but_no_other_may_take_its_kind(own_kinds):
    cell = "class Mine(Signal):\n    kind: str = 'mine'"
    notebook = {"__name__": "__main__", "Signal": Signal}
    exec(cell, notebook)
    earlier = notebook["Mine"]
    exec(cell, notebook)
    assert Signal.kinds["mine"] is notebook["Mine"] is not earlier
    assert earlier().kind == "mine"
    with pytest.raises(InputError, match=r"belongs to __main__\.Mine"):
        exec(cell.replace("Mine", "Other"), notebook)


def test_an_instance_cannot_take_another_kind():
    popularity = Signal.kinds["popularity"]
    with pytest.raises(InputError, match="cannot be set to 'history'"):
        popularity(kind="history")
    with pytest.raises(InputError, match="cannot be set to 'history'"):
        Recommender("purchase", signals={"mine": popularity().model_copy(update={"kind": "history"})})
