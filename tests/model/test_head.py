from dataclasses import replace

import numpy as np
import pytest

from nextpick.data.queries import Candidates
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import ModelError
from nextpick.model.head import MODEL, Head
from nextpick.model.retrieval import FUSED, REPEATS, RULES, SELLERS
from nextpick.rankers.base import Job, load_scorer, save_scorer
from nextpick.rankers.column import Column, ColumnScorer
from nextpick.rankers.composite import Average, Constant, Shifted, Shortlist
from nextpick.rankers.per_item import ByItem

NAMES = (FUSED, SELLERS, REPEATS, "x.a", "x.b", "x.max", "x.unread")
CANDIDATES = Candidates(
    np.array([0, 4, 4, 9]),
    np.array([0, 1, 2, 3, 0, 1, 2, 3, 4], np.int32),
    NAMES,
    np.random.default_rng(0).random((len(NAMES), 9), np.float32),
)
A = ColumnScorer("x.a")
B = ColumnScorer("x.b")


def head_of(scorer, **settings):
    return Head([scorer], [1.0], **{"mix": {MODEL: 1.0}, **settings})


@pytest.mark.parametrize(
    ("head", "features"),
    [
        (Head(), {FUSED, SELLERS, REPEATS}),
        (head_of(A, mix={MODEL: 0.5, RULES: 0.5}), {"x.a", FUSED, SELLERS, REPEATS}),
        (head_of(Average([A, B])), {"x.a", "x.b"}),
        (head_of(Shortlist(A, B, 2)), {"x.a", "x.b"}),
        (head_of(Shifted(B, np.arange(6.0))), {"x.b"}),
        (head_of(ByItem([(0, 0), (1, 0)], [A, Constant()])), {"x.a"}),
        (head_of(Constant(), sets=True, nothing=Constant()), set()),
        (head_of(A, sets=True, nothing=ColumnScorer("x.max.sum")), {"x.a", "x.max"}),
    ],
)
def test_a_head_needs_only_its_features_in_any_order(head, features):
    assert head.features == features
    names = tuple(name for name in reversed(NAMES) if name in features)
    narrow = replace(CANDIDATES, names=names, features=CANDIDATES.columns(names).T)
    np.testing.assert_equal(*(head.decide(head.score(own), 3, ItemFilter()) for own in (narrow, CANDIDATES)))
    for scorer in head.scorers:
        np.testing.assert_equal(scorer.contributions(narrow), scorer.contributions(CANDIDATES))


def test_a_head_that_has_been_used_is_read_back_the_same(tmp_path):
    head = head_of(A, sets=True, nothing=ColumnScorer("x.b.max"))
    assert head.features
    assert Head.read(tmp_path / "head", head.write(tmp_path / "head")) == head


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_a_columns_scale_changes_neither_lists_nor_chances(scale):
    head = head_of(Column(column="x.a").fit(Job(CANDIDATES, None, None, seed=0)))
    features = CANDIDATES.features.copy()
    features[NAMES.index("x.a"), 0] = np.nan
    with_gap, scaled = (replace(CANDIDATES, features=features * np.float32(own)) for own in (1, scale))
    plain, other = (head.decide(head.score(own), 5, ItemFilter()) for own in (with_gap, scaled))
    assert plain.items.tolist() == other.items.tolist()
    assert other.scores == pytest.approx(plain.scores, rel=1e-4)


def test_a_member_of_another_version_is_refused(tmp_path, monkeypatch):
    details = save_scorer(Average([A]), tmp_path / "ranker")
    monkeypatch.setattr(ColumnScorer, "version", 2)
    with pytest.raises(ModelError, match="'column' ranker has version 1, and the installed one has 2"):
        load_scorer(tmp_path / "ranker", details)


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"ranker that is not known here.*not 'forest'"):
        load_scorer(tmp_path, {"kind": "forest"})
