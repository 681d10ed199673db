import tomllib
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import QUICK, K, lists, log_of, prepare, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.rankers import Examples
from nextpick.recipes import PRESETS, load_recipe
from nextpick.train.fit_setup import FitSetup
from nextpick.train.planning import planner, table_cuts
from nextpick.train.planning.budget import TimeBudget
from nextpick.train.planning.candidate_quotas import Proposers, shared
from nextpick.train.planning.conditional_logit import Choices
from nextpick.train.planning.costs import Workload
from nextpick.train.planning.memory import scratch_bytes
from nextpick.train.planning.selection import Trial, select
from nextpick.train.planning.table_cuts import with_smaller_tables

FORWARD = QUICK["signals"]["pairs"]
BACKWARD = {"kind": "covisit", "patterns": {"before": {"direction": "backward", "distance": 1, "features": ["last"]}}}
HISTORY = {"history": {"kind": "history"}}


def printers():
    """Each printer is followed by its ink, among other purchases that mean nothing."""
    random, rows = np.random.default_rng(0), []
    for user in range(700):
        model, bought = random.integers(10), int(random.integers(80))
        rows += [(user, f"printer{model}", bought), (user, f"ink{model}", bought + int(random.integers(1, 15)))]
        rows += [(user, f"paper{random.integers(30)}", int(random.integers(88))) for _ in range(2)]
    return log_of(*[row for row in rows if row[2] < 88])


@pytest.mark.parametrize("preset", ["fast", "balanced"])
def test_a_preset_learns_what_leads_to_what(preset):
    buyers = log_of(*[(1000 + model, f"printer{model}", 87) for model in range(10)])
    found = Recommender("purchase", preset=preset).fit(printers()).recommend(history=buyers, k=1)
    assert lists(found) == {1000 + model: [f"ink{model}"] for model in range(10)}


@cache
def planned():
    plan = {"offers": {"forward": FORWARD, "idle": {"kind": "embeddings"}}, "drop": ["text"], "price": 1}
    return purchases(200).fit(quick(signals=HISTORY | {"text": {"kind": "text"}}, plan=plan))


def test_an_offer_that_pays_is_added_and_said():
    recipe = planned().model.pipeline.recipe
    assert "forward" in recipe.signals
    assert "idle" not in recipe.signals
    assert recipe.plan is None
    assert "Plan: adds forward.next" in str(planned().summary)
    assert "Log: 8.0 steps a user, 1.0 items a step" in str(planned().summary)


def test_the_printed_plan_repeats_the_fit(tmp_path, capsys):
    planned().save(tmp_path / "model")
    with pytest.raises(SystemExit):
        main(["recipe", str(tmp_path / "model")])
    (tmp_path / "plan.toml").write_text(capsys.readouterr().out)
    assert (tmp_path / "plan.toml").read_text() == planned().plan
    assert_frame_equal(purchases(200).fit(tmp_path / "plan.toml").recommend(), planned().recommend())


def test_a_preset_gives_the_same_lists_on_any_threads_and_from_its_plan(monkeypatch):
    shop = sessions(400)
    monkeypatch.setenv("NEXTPICK_THREADS", "1")
    alone = shop.fit("balanced")
    monkeypatch.setenv("NEXTPICK_THREADS", "3")
    assert_frame_equal(shop.fit("balanced").recommend(), alone.recommend())
    assert_frame_equal(shop.fit(tomllib.loads(alone.plan)).recommend(), alone.recommend())


def test_a_large_log_is_probed_on_a_sample_and_loses_no_signal(monkeypatch):
    monkeypatch.setattr(planner, "PROBED_EVENTS", 1200)
    plan = {"offers": {"forward": FORWARD}, "drop": ["*"], "price": 20}
    signals = purchases(300).fit(quick(signals={"back": BACKWARD}, plan=plan)).model.pipeline.recipe.signals
    assert list(signals) == ["back", "forward"]


@pytest.mark.parametrize(("queries", "folds"), [(100, 2), (1400, 4), (5000, 5)])
def test_a_large_log_gets_only_the_folds_that_its_queries_need(monkeypatch, queries, folds):
    monkeypatch.setattr(planner, "PROBED_EVENTS", 1200)
    recipe = quick(training={"folds": 5, "queries": queries}, plan={})
    assert purchases(300).fit(recipe).model.pipeline.recipe.training.folds == folds


@pytest.mark.parametrize(("most", "rankers"), [(10, ["network"]), (10_000, ["main", "network"])])
def test_trees_give_way_to_the_network_where_queries_abound(most, rankers):
    recipe = quick(rankers=QUICK["rankers"] | {"network": {"kind": "network"}}, plan={"trees_up_to": most})
    assert list(purchases().fit(recipe).model.pipeline.recipe.rankers) == rankers


def test_a_recipe_that_extends_a_preset_keeps_its_parts():
    plan = load_recipe({"extends": "balanced"}, "session").plan
    assert (plan.drop, plan.share, plan.trees_up_to) == ((), False, None)
    assert plan.offers == load_recipe("balanced", "session").plan.offers
    assert load_recipe({"extends": "balanced", "plan": False}, "session").plan is None


def test_a_signal_given_in_python_is_never_left_out():
    assert not Recommender("purchase", signals={"ease": quick().signals["history"]}).recipe.plan.drop


def choices(queries=1500, width=8):
    """The first feature decides, the second is a copy of it, and the third is noise."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(queries * width, 3)).astype(np.float32)
    inputs[:, 1] = inputs[:, 0]
    chosen = (inputs[:, 0] + random.gumbel(size=len(inputs))).reshape(queries, width).argmax(axis=1)
    truth = np.eye(width, dtype=np.float32)[chosen].ravel()
    return Choices(np.arange(queries + 1) * width, inputs, truth, np.zeros(len(truth), np.float32))


def test_the_linear_model_finds_the_planted_weight():
    assert choices().fit(np.array([True, False, True])).weights == pytest.approx([1, 0, 0], abs=0.08)


def test_of_two_parts_that_say_the_same_the_cheaper_stays():
    first, copy, noise = np.eye(3, dtype=bool)
    trials = [Trial("cheap", first, 0.01, False), Trial("dear", copy, 0.02, False), Trial("noise", noise, 0, False)]
    assert select(choices(), trials)[0] == {"cheap"}


@pytest.mark.parametrize(("price", "usual", "kept"), [(0.2, False, 1), (0.6, False, 0), (0.6, True, 0)])
def test_a_part_must_pay_its_price(price, usual, kept):
    assert len(select(choices(), [Trial("part", np.array([True, True, False]), price, usual)])[0]) == kept


def test_a_usual_part_that_costs_nothing_gets_the_benefit_of_the_doubt():
    assert select(choices(), [Trial("noise", np.array([False, False, True]), 0, True)])[0] == {"noise"}


@pytest.mark.parametrize(("deepest_hit", "takes"), [(16, {"good": 12, "bad": 4}), (8, {"good": 8, "bad": 8})])
def test_candidates_move_to_the_source_that_has_more_hits_further_down(deepest_hit, takes):
    place = np.tile(np.arange(32), 400)
    query = np.arange(400).repeat(32)
    places = {"good": np.where(place < 16, place, np.inf), "bad": np.where(place < 16, np.inf, place - 16)}
    proposers = Proposers(place < 0, places, np.ones(len(place)), 1.0 * (place == query % deepest_hit))
    unused = dict.fromkeys(["label", "negative_share", "sample_key", "fold", "replicate", "query_weight"])
    examples = Examples(np.arange(401) * 32, place, user=np.arange(400), **unused)
    assert shared(proposers, {"good": 8, "bad": 8}, examples) == takes


@cache
def busy_log():
    random = np.random.default_rng(0)
    events = pl.DataFrame({"user": np.arange(40_000).repeat(5), "item": random.integers(3000, size=200_000)})
    return prepare(events.with_columns(order=pl.int_range(pl.len()).over("user")), "session", k=K)


def budgeted(length, recipe=None):
    task, data = busy_log()
    presets = {} if recipe else {name: load_recipe(name, "session") for name in PRESETS}
    return TimeBudget(length, presets).plan(data, task, load_recipe(recipe or "balanced", "session"))


def test_a_longer_budget_buys_a_richer_preset_and_then_more_of_it():
    plans = [budgeted(length) for length in ("1s", "5s", "30s", "8h")]
    assert [line.split("preset ")[1][:4] for _, line in plans] == ["fast", "fast", "bala", "best"]
    assert "no smaller fit" in plans[0][1]
    assert plans[-1][0].training.queries > load_recipe("best", "session").training.queries


def test_a_named_recipe_is_only_cut_and_the_cuts_are_said():
    assert budgeted("8h", "balanced")[0] == load_recipe("balanced", "session")
    recipe, line = budgeted("8s", "balanced")
    usual = load_recipe("balanced", "session").training.queries
    assert f"training.queries from {usual:,} to {recipe.training.queries:,}" in line


def test_a_budget_reaches_the_fit_and_its_summary():
    model = purchases().fit(quick(training={"folds": 4}), time_budget="1s")
    assert tomllib.loads(model.plan)["training"]["folds"] == 1
    assert "Time budget of 1s: cuts training." in str(model.summary)


@pytest.mark.parametrize("length", ["soon", 600])
def test_a_budget_must_be_a_length_of_time(length):
    with pytest.raises(InputError, match=r"time.budget.* Write it like .*10min"):
        Recommender("purchase", time_budget=length)


def test_a_longer_budget_never_learns_from_less():
    budget = TimeBudget("1s", {name: load_recipe(name, "purchase") for name in PRESETS})
    queries = [rung.recipe.training.queries for rung in budget._rungs_of_presets()]
    assert queries == sorted(queries, reverse=True)


def test_naming_an_offer_under_signals_takes_or_removes_it():
    recipe = load_recipe({"extends": "balanced", "signals": {"slist": {"pool": 50}, "factors": False}}, "session")
    assert (recipe.signals["slist"].pool, recipe.signals["slist"].take) == (50, 20)
    assert "slist" not in recipe.plan.offers
    assert "factors" not in recipe.possible_signals


@pytest.mark.parametrize(("name", "kind", "message"), [("rules", "history", "is taken"), ("x", "towers", "threads")])
def test_an_offer_that_cannot_be_probed_is_refused(name, kind, message):
    with pytest.raises(InputError, match=message):
        load_recipe({"plan": {"offers": {name: {"kind": kind}}}}, "session")


def test_a_backtest_names_what_each_plan_added_and_its_family():
    recipe = quick(signals=HISTORY, plan={"offers": {"forward": FORWARD}})
    results = Recommender("purchase", k=K, recipe=recipe).evaluate(purchases(200).events, folds=1).findings
    assert "related items" in results.families
    assert any("Plan: adds forward.next" in note for note in results.notes)


@pytest.mark.parametrize(("given", "message"), [("[training]\nfolds = 1", "not TOML text"), (".", "is a folder")])
def test_a_plans_text_or_a_folder_is_not_taken_for_a_recipe(given, message):
    with pytest.raises(InputError, match=message):
        Recommender("purchase", recipe=given)


@pytest.mark.parametrize("recipe", ["otto-itemcf", "otto-covisit"])
def test_a_budget_cuts_tables_that_alone_would_outlast_it(recipe):
    task, data = sessions().prepared()
    whole = load_recipe(recipe, "session")
    shape = Shape.of(data)._replace(events=200_000_000, users=13_000_000, items=2_000)
    size = Size.of(data)._replace(events=shape.events, users=shape.users, items=shape.items)
    workload = Workload(FitSetup(data, task, whole, seed=0), shape, queries=0)
    assert with_smaller_tables(whole, workload, size, seconds=1e9) == (whole, [])

    cut, words = with_smaller_tables(whole, workload, size, seconds=120)
    assert sum(map(workload.fit_seconds, cut.signals.values())) < 60
    assert f"to the latest {list(cut.signals.values())[-1].max_events:,}" in words[0]
    assert cut.signals["history"] == whole.signals["history"]


def test_a_budget_cuts_neighbours_until_the_tables_have_room(monkeypatch):
    monkeypatch.setattr(table_cuts, "free_disk", lambda: 50 * 10**9)
    monkeypatch.setattr(table_cuts, "memory_for_arrays", lambda: 0)
    task, data = sessions().prepared()
    whole = load_recipe("otto-itemcf", "session")
    size = Size.of(data)._replace(items=1_850_000)
    workload = Workload(FitSetup(data, task, whole, seed=0), Shape.of(data), queries=0)
    cut, words = with_smaller_tables(whole, workload, size, seconds=1e9)
    assert words == ["the tables' neighbours to 12%"]
    assert scratch_bytes(cut, size) < 20 * 10**9 < scratch_bytes(whole, size)
