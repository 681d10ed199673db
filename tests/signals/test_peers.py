"""A newcomer gets what users with their attributes took."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from shops import K, day, lists, log_of, prepare, quick, regional

from nextpick import Recommender
from nextpick.data.log_statistics import Shape
from nextpick.data.quantiles import range_starts
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.inference.request import Request
from nextpick.signals.peers import Peers

SHOP = regional()
NEWCOMERS = [f"u{user:04}" for user in range(200, 220)]
UNRANKED = quick(signals={"peers": {"kind": "peers"}}, rankers={})


@pytest.fixture(scope="module")
def model():
    return SHOP.fit(UNRANKED)


def fitted(events, users):
    task, data = prepare(events, "purchase", users=users)
    return Peers().fit(Snapshot.of(data, task.now(data))), data


def proposed(model, table, user, **traits):
    request = Request.build(model.model, pl.DataFrame({"user": [user]}), None)
    queries = request.queries(model.model, slice(0, 1))
    queries = replace(queries, traits=queries.traits | {key: np.float32([value]) for key, value in traits.items()})
    source = next(source for source in Peers().sources(model.model.pipeline.states["peers"]) if source.name == table)
    found = source.compute(queries)
    return model.model.data.items.decode(found.scored.top(found.take).items).to_list()


def test_newcomers_get_their_regions_items_with_no_ranker_and_are_told_why(model):
    recs = model.recommend(NEWCOMERS, explain=True, reason_codes=True)
    regions = {user: {int(item[1:]) // 10 for item in items} for user, items in lists(recs).items()}
    assert regions == {user: {int(user[1:]) % 4} for user in NEWCOMERS}
    assert recs.select("reason", "reason_code").unique().rows() == [("popular with similar customers", "peers")]


def test_a_user_with_no_attributes_is_told_nothing_of_peers(model):
    assert "peers" not in model.recommend(["stranger"], explain=True, reason_codes=True)["reason_code"]


def test_idle_attributes_have_no_weight(model):
    state = model.model.pipeline.states["peers"]
    attribute = state["names"].repeat(state["sizes"])
    assert set(attribute[state["first.weights"] > 0]) == {"region", "age"}


@pytest.mark.parametrize(("age", "half"), [(18, 0), (99, 1)])
def test_a_visitors_own_attributes_find_what_such_users_took_first(model, age, half):
    found = proposed(model, "first", "stranger", age=age)
    assert {int(item[1:]) // 5 % 2 for item in found} == {half}


def test_a_value_that_the_fit_never_met_proposes_nothing(model):
    assert proposed(model, "recent", "stranger", region=4) == []


def test_a_history_leaves_fewer_candidates(model):
    assert len(proposed(model, "first", "u0001")) == 30 // (1 + 3)


def test_what_one_user_alone_took_is_not_passed_on():
    state, data = fitted(pl.concat([SHOP.events, log_of(("u0000", "secret", 55))]), SHOP.users)
    assert set(data.items.decode(state["recent.items"])) == set(SHOP.events["item"])


def test_shares_count_each_user_once():
    """Of 40 users in the north, 30 took only tea and 10 only jam. One of those came daily."""
    taken = ["tea"] * 30 + ["jam"] * 10 + ["ale"] * 40
    rows = [(f"u{user}", item, 9) for user, item in enumerate(taken)] + [("u39", "jam", when) for when in range(9)]
    users = pl.DataFrame({"user": [f"u{user}" for user in range(80)], "region": ["north"] * 40 + ["south"] * 40})
    state, data = fitted(log_of(*rows), users)
    assert data.items.decode(state["recent.items"]).to_list() == ["tea", "jam", "ale"]
    assert state["recent.scores"] == pytest.approx([0.75, 0.25, 1], abs=0.002)


def test_without_attributes_it_learns_and_costs_nothing():
    state, data = fitted(SHOP.events, None)
    assert (state, Peers().sources(state)) == ({}, [])
    assert (Peers().memory(Size.of(data)), *Peers().time_cost(Shape.of(data))) == (0, 0, 0)


def test_a_preset_greets_newcomers_on_a_log_too_short_to_train_on():
    events = SHOP.events.with_columns(time=pl.when(pl.int_range(pl.len()) > 0).then(day(0)).otherwise(day(8)))
    model = Recommender("purchase", k=K, preset="fast", all_dates=True).fit(events, users=SHOP.users)
    assert not model.model.heads[model.model.target_named(None)].scorers
    assert {item[1] for item in model.recommend(["u0203"])["item"]} == {"3"}


@pytest.mark.parametrize(
    ("values", "starts"),
    [(range(10), [0, 2, 4, 6, 8]), ([0] + [1] * 99, [0, 1]), ([0] * 99 + [1], [0, 1]), ([np.nan], [])],
)
def test_ranges_are_of_equal_size_and_part_a_rare_flag(values, starts):
    assert range_starts(np.array(values, float), 5).tolist() == starts
