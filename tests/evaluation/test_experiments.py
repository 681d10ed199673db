"""The holdout of `recommend` and `audience`, and what `compare` makes of its two groups."""

import json
import re
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import K, name, purchases

from nextpick import InputError, compare
from nextpick.cli import main
from nextpick.evaluation.experiment import Groups

LISTS = pl.DataFrame({"user": range(1000), "item": 0})


def run(command):
    with pytest.raises(SystemExit, match="0"):
        main(command.split())


def drawn(share, seed=0):
    """Whether each user of `LISTS` is held out, by the manual's formula."""
    digests = [sha256(f"{seed}:{user}".encode()).digest() for user in LISTS["user"]]
    return pl.Series([int.from_bytes(digest[:4], "big") < share * 2**32 for digest in digests])


def experiment(is_held_out, truth, **options):
    return compare([LISTS.filter(~is_held_out)], truth, held_out=LISTS.filter(is_held_out), **options)


@pytest.fixture(scope="module")
def model():
    return purchases().fit()


def held_out(model, users, **options):
    return set(model.recommend(users, k=1, **options).filter("held_out")["user"].cast(pl.String))


def test_the_same_users_are_held_out_whoever_else_is_asked(model):
    tenth = held_out(model, range(5000), holdout=0.1)
    assert 430 < len(tenth) < 570
    assert held_out(model, [f"{user:05}" for user in range(4999, 0, -2)], holdout=0.1) == {
        user.zfill(5) for user in tenth if int(user) % 2
    }
    assert tenth < held_out(model, range(5000), holdout=0.2)
    assert len(tenth & held_out(model, range(5000), holdout=0.1, holdout_seed=1)) < 90
    with pytest.raises(InputError, match="between 0 and 1"):
        model.recommend(holdout=10)


def test_the_command_keeps_held_out_lists_from_the_file_that_is_sent(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    run("recommend model --holdout 0.4 --out sent.csv --held-out control.csv")
    sent, control = pl.read_csv("sent.csv"), pl.read_csv("control.csv")
    assert (
        set(control["user"])
        == held_out(model, None, holdout=0.4)
        == set(purchases().events["user"]) - set(sent["user"])
    )
    assert sent.columns == control.columns == ["user", "item", "rank", "score"]
    assert len(sent) + len(control) == 100 * K

    sent.filter(rank=1).with_columns(price=2).write_csv("sales.csv")
    run("compare sent.csv --held-out control.csv --truth sales.csv --metric map --out r")
    found = json.loads(Path("r/metrics.json").read_text())
    assert (found["outcome"], found["effects"]["revenue"]["gain"]["value"]) == ("better", 2)
    assert "raised the revenue" in capsys.readouterr().out
    assert "The truth has no user of control.csv" in Path("r/report.html").read_text()
    for wrong in ("--holdout 0.4", "--holdout 0.4 --held-out sent.csv"):
        with pytest.raises(SystemExit, match="1"):
            main(f"recommend model --out sent.csv {wrong}".split())


@pytest.mark.parametrize("lift", [0, 0.2])
def test_an_experiments_interval_holds_the_true_lift(lift):
    random = np.random.default_rng(2)
    is_held_out = drawn(0.2)
    is_sent = ~is_held_out.to_numpy()
    runs = random.random((200, 1000)) < 0.2 + lift * is_sent
    gains = [Groups(is_sent, ~is_sent).effect(took).gain for took in runs]
    # One run through `compare` shows that these are the intervals that it reports.
    found = experiment(is_held_out, LISTS.filter(runs[0])).findings
    assert vars(found.effects["listed items taken"].gain) == pytest.approx(vars(gains[0]))
    assert {found.outcome, *(gain.outcome for gain in gains)} == {"better"} or not lift
    covered = [gain.low <= lift <= gain.high for gain in gains]
    assert 0.91 <= np.mean(covered) <= 0.985


def test_an_experiment_with_rare_hits_seldom_raises_an_alarm():
    random = np.random.default_rng(3)
    is_sent = np.arange(2000) >= 200
    groups = Groups(is_sent, ~is_sent)
    outcomes = [groups.effect(random.random(2000) < 0.01).gain.outcome for _ in range(600)]
    assert np.isin(outcomes, ["better", "worse"]).mean() <= 0.06


@pytest.mark.parametrize(
    ("is_held_out", "options"),
    [
        (LISTS["user"] < 200, {}),
        (LISTS["user"] % 5 == 0, {}),
        (~drawn(0.2), {}),
        (drawn(0.2) | (LISTS["user"] < 10), {}),
        (drawn(0.2, 20240301), {}),
        (drawn(0.2), {"holdout_seed": 1}),
    ],
    ids=["oldest", "by-hand", "swapped", "a-few-moved", "seed-not-given", "wrong-seed"],
)
def test_no_cause_is_claimed_for_groups_that_the_holdout_did_not_draw(is_held_out, options):
    report = experiment(is_held_out, LISTS.filter(~is_held_out).with_columns(price=3), **options)
    assert (report.findings.random, report.findings.outcome) == (False, "unclear")
    assert report.findings.effects["revenue"].gain.value == 3
    for text in (str(report), report.html):
        assert "not known to be a random split" in text
        assert not any(claim in text for claim in ("raised", "drawn at random", "lists cause", "Gain", "gain"))


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (2024, {}), (20240301, {"holdout_seed": 20240301})])
def test_the_holdouts_own_groups_are_known_by_their_ids(seed, options):
    is_held_out = drawn(0.2, seed)
    found = experiment(is_held_out, LISTS.filter(~is_held_out), **options).findings
    assert (found.random, found.outcome) == (True, "better")


def test_a_group_that_was_thinned_after_the_draw_is_no_random_one():
    buyers = LISTS.filter(pl.col("user") % 2 == 0)
    sent, control = (LISTS.filter(group) for group in (~drawn(0.2), drawn(0.2)))
    found = compare([sent.join(buyers, on="user", how="semi")], buyers, held_out=control).findings
    assert not found.random
    assert "seems to have lost users" in found.caveats[0]
    assert compare([sent], buyers, held_out=control, users=buyers["user"]).findings.random


@pytest.mark.parametrize(
    ("listed", "spent", "outcome", "words"),
    [
        ((1, 0), (41, 100), "mixed", "raised the listed items taken: .* lowered the revenue by 59%"),
        ((0, 1), (100, 50), "mixed", "lowered the listed items taken by 100%: .* raised the revenue by 100%"),
        ((1, 1), (41, 100), "worse", "did not change the listed items taken: .* lowered the revenue"),
        ((1, 0), (100, 100), "better", "raised the listed items taken: .* did not change the revenue"),
    ],
)
def test_the_verdict_tells_of_hits_and_of_money(listed, spent, outcome, words):
    is_held_out = drawn(0.2)
    truth = pl.concat(
        LISTS.filter(group).with_columns(item=1 - hit, price=price)
        for group, hit, price in zip((~is_held_out, is_held_out), listed, spent, strict=True)
    )
    report = experiment(is_held_out, truth)
    assert report.findings.outcome == outcome
    assert re.search(words, report.findings.verdict)
    assert f"--tone: var(--{outcome})" in report.html


def test_a_lower_margin_shows_beside_a_higher_revenue():
    is_held_out = drawn(0.2)
    truth = LISTS.with_columns(item=is_held_out.cast(int), price=9 - is_held_out.cast(int))
    items = pl.DataFrame({"item": [0, 1], "profit": [1, 4]})
    found = experiment(is_held_out, truth, items=items, margin="profit").findings
    assert found.outcome == "mixed"
    assert "raised the revenue" in found.verdict and "lowered the margin by 75%" in found.verdict


def test_an_audience_is_split_after_it_is_picked(model):
    items = [name(item) for item in range(4)]
    split = model.audience(items, k=60, holdout=0.3, holdout_seed=5)
    assert_frame_equal(split.drop("expected_buyers", "held_out"), model.audience(items, k=60).drop("expected_buyers"))
    of_lists = held_out(model, None, holdout=0.3, holdout_seed=5)
    assert split["held_out"].to_list() == [user in of_lists for user in split["user"]]
    for _, group in split.group_by("item", "held_out"):
        assert group["expected_buyers"].to_list() == pytest.approx(group["score"].cum_sum().to_list(), abs=0.001)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.audience(items, holdout=10)


@pytest.mark.parametrize("of_group", [False, True])
def test_a_campaigns_outcome_is_that_of_its_raw_sales(model, tmp_path, monkeypatch, of_group):
    monkeypatch.chdir(tmp_path)
    shop = purchases()
    model.save("model")
    shop.items.write_csv("items.csv")
    promoted = shop.items.filter(pl.col("weight") > 3).select("item")
    promoted.write_csv("promoted.csv")
    picking = "--where weight>3" if of_group else "--for promoted.csv"
    run(f"audience model {picking} -k 80 --holdout 0.4 --out sent.csv --held-out control.csv")
    sales = shop.events.sample(300, seed=0).with_columns(price=pl.when(pl.col("price") > 1).then("price"))
    sales.write_csv("sales.csv")
    counting = "--items items.csv --where weight>3" if of_group else "--metric map@1"
    run(f"compare sent.csv --held-out control.csv --truth sales.csv {counting} --out r")

    found = json.loads(Path("r/metrics.json").read_text())
    assert found["random"]
    assert any("for which no price is known" in caveat for caveat in found["caveats"])
    for group, file in (("sent", "sent.csv"), ("held_out", "control.csv")):
        audience = pl.read_csv(file)
        offered = audience.join(promoted, how="cross") if of_group else audience
        bought = sales.join(audience, on="user", how="semi")
        hits = bought.join(offered, on=["user", "item"], how="semi")
        totals = {
            "listed items taken": hits.n_unique(["user", "item"]),
            "took a listed item": hits["user"].n_unique(),
            "revenue on listed items": hits["price"].sum(),
            "all items taken": bought.n_unique(["user", "item"]),
            "took any item": bought["user"].n_unique(),
            "revenue": bought["price"].sum(),
        }
        assert found[group] == audience["user"].n_unique()
        assert {own: effect[group] * found[group] for own, effect in found["effects"].items()} == pytest.approx(totals)


def test_an_audience_with_no_items_is_judged_by_all_that_it_bought():
    is_held_out = drawn(0.2)
    sent, control = (LISTS.filter(group).select("user") for group in (~is_held_out, is_held_out))
    found = compare([sent], LISTS.filter(~is_held_out), held_out=control).findings
    assert list(found.effects) == ["all items taken", "took any item"]
    assert found.verdict.startswith("Over all items, sending the lists raised the items taken")
    assert any("--where" in caveat for caveat in found.caveats)
    with pytest.raises(InputError, match="--where needs the catalogue"):
        compare([sent], LISTS, held_out=control, where="shelf=tea")
    with pytest.raises(InputError, match="leave --where out"):
        experiment(is_held_out, LISTS, where="shelf=tea")


@pytest.mark.parametrize("flags", ["--holdout 0.4", "--held-out control.csv", "--holdout 0.4 --held-out sent.csv"])
def test_an_audience_is_not_written_without_its_control(model, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    with pytest.raises(SystemExit, match="1"):
        main(f"audience model --where weight>3 --out sent.csv {flags}".split())
    assert not Path("sent.csv").exists()
