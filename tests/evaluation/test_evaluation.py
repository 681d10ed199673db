"""A backtest is blind to its windows, and its numbers are those of the lists that a user would have got."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import ITEMS, K, day, holdings, lists, log_of, prepare, purchases, quick

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.evaluation.accumulators import CEILING, COUNTED, Accumulator
from nextpick.evaluation.backtest import fit_before
from nextpick.evaluation.paired_comparison import compare, verdict
from nextpick.evaluation.windows import past_of
from nextpick.kernels.arrays import Ragged


def evaluate(events, task="purchase", **options):
    return Recommender(task, k=K, recipe=quick()).evaluate(events, **options).metrics


def test_scrambling_the_window_changes_nothing_in_the_model(shop):
    task, data = shop.prepared()
    fold, log, random = task.folds(data, 2)[1], data.log, np.random.default_rng(0)
    hidden = np.arange(len(log)) >= fold.known[log.row]
    item = np.where(hidden, random.integers(ITEMS, size=len(log)), log.item).astype(np.int32)
    values = {name: np.where(hidden, np.float32(99), column) for name, column in log.values.items()}
    scrambled = replace(data, log=replace(log, item=item, values=values, time=log.time + 9 * hidden * log.time))
    honest, blind = (fit_before(each, task, quick(), 0, fold) for each in (data, scrambled))
    assert any(head.scorers for head in honest.heads.values())
    assert (honest.summary, honest.now, honest.data.schema) == (blind.summary, blind.now, blind.data.schema)
    for target, head in honest.heads.items():
        assert head.importance() == blind.heads[target].importance()
    for signal, state in honest.pipeline.states.items():
        np.testing.assert_equal(state, blind.pipeline.states[signal])


def test_later_periods_and_attributes_are_cut_too():
    events = holdings().events
    users = events.select("user", "time", income=pl.col("time").dt.month()).unique()
    task, data = prepare(events, "adoption", users=users)
    observed = Ragged.distinct(data.log.row, data.log.step, data.log.rows)
    past = past_of(replace(data, presence=observed), task.folds(data, 1)[0])
    assert past.user_attributes.table["income"].max() == 6
    assert past.presence.values.max() == past.log.step.max() == data.log.step.max() - 1


def test_the_score_at_a_cutoff_is_that_of_fitting_before_it_and_recommending():
    events = purchases().events
    window = events.filter(pl.col("time").is_between(day(42), day(49), closed="left"))
    model = Recommender("purchase", k=K, recipe=quick()).fit(events.filter(pl.col("time") < day(42)))
    got, truth = lists(model.recommend()), window.select("user", "item").rows()
    expected = np.mean([1 / (got[user].index(item) + 1) if item in got[user] else 0 for user, item in truth])
    found = evaluate(events, cutoff="2024-02-12")
    assert [fold["name"] for fold in found["folds"]] == ["From 2024-02-12"]
    assert found["overall"]["scores"]["nextpick"] == pytest.approx(expected)
    assert found["list_recall"] == pytest.approx(np.mean([item in got[user] for user, item in truth]))


def test_every_task_finds_the_planted_rule_and_its_numbers_add_up(backtested):
    found = backtested.metrics
    overall = found["overall"]
    assert (found["outcome"], len(found["folds"])) == ("better", 2)
    assert overall["scores"]["nextpick"] <= overall["ceiling"] <= 1
    assert max(source["recall"] for source in found["sources"]) <= found["candidate_recall"]
    assert sum(kind["share_of_truth"] * kind["recall"]["nextpick"] for kind in found["kinds"]) == pytest.approx(
        found["list_recall"]
    )
    assert sum(segment["queries"] for segment in found["segments"]) == overall["queries"]
    assert sum(found["families"].values()) == pytest.approx(1)
    assert sum(found["story"]["volume"].values()) == found["story"]["events"]
    assert all(reach["coverage"] == reach["items"] / reach["catalogue"] for reach in found["reach"].values())
    assert "u00" not in json.dumps(found, allow_nan=False)


def test_noise_is_not_called_a_win():
    events = purchases().events
    assert evaluate(events.with_columns(events["item"].shuffle(0)), folds=2)["outcome"] != "better"


def test_intervals_are_paired_and_count_a_user_once():
    random = np.random.default_rng(0)
    theirs, gain = random.random(400), random.normal(0.002, 0.05, 400)
    parts = dict.fromkeys(("nextpick", "rules", CEILING), theirs) | {"nextpick": theirs + gain, COUNTED: np.ones(400)}
    window = Accumulator("", np.arange(400), np.ones(400), {"*": parts}, np.zeros(0))
    once, twice = (compare("", [window] * count, {"*": 1}) for count in (1, 2))
    assert once.gains["rules"].high == pytest.approx(gain.mean() + 1.966 * gain.std(ddof=1) / 20, rel=1e-3)
    assert twice.gains["rules"].high == pytest.approx(once.gains["rules"].high)
    assert verdict(once, [once], "rules", "map@5")[0] == "unclear"


def test_seeds_that_disagree_widen_the_interval():
    def gain(by_seed):
        parts = {"nextpick": np.array(by_seed)[:, None] + np.zeros(400), "rules": np.zeros(400), COUNTED: np.ones(400)}
        return compare("", [Accumulator("", np.arange(400), None, {"*": parts}, np.zeros(0))], {"*": 1}).gains["rules"]

    assert gain([0.02, 0.02, 0.02]).low == pytest.approx(0.02)
    assert gain([0.01, 0.02, 0.03]).low == pytest.approx(0.02 - 4.303 * 0.01 / 3**0.5, rel=1e-2)


def test_the_story_has_spikes_and_rows_left_out():
    rush = [(f"u{user:04}", "tinsel", 22) for user in range(60)]
    events = pl.concat([purchases().events.drop("price"), log_of(*rush, (None, "x", 3), (None, "x", 4))])
    story = evaluate(events, folds=1)["story"]
    assert [(season["item"], season["peak"]) for season in story["seasons"]] == [("tinsel", "2024-01-22")]
    assert story["left_out"] == {"with no user (guests)": 2}
    assert sum(story["held_out"]) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": "soon"}, "Write it like 2024-05-21"),
        ({"cutoff": "2030-01-01"}, "The log is from 2024-01-01 to 2024-02-25"),
        ({"cutoff": "2024-01-03"}, "too short"),
        ({"folds": 0}, "between 1 and"),
    ],
)
def test_windows_that_cannot_be_scored(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(purchases().events, **options)


def test_the_command_writes_both_files_also_for_sets_and_rules(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    purchases().events.write_csv("log.csv")
    Path("rules.toml").write_text("")
    with pytest.raises(SystemExit, match="0"):
        main(f"evaluate log.csv --task basket -k {K} --metric f1 --recipe rules.toml --folds 1 --out a/b".split())
    found = json.loads(Path("a/b/metrics.json").read_text())
    assert found["metric"] == "f1"
    assert found["verdict"] in capsys.readouterr().out
    page = Path("a/b/report.html").read_text(encoding="utf-8")
    assert "no features to weigh" in page and "The ranker gets" not in page
