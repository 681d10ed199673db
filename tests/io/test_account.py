"""Rows in equal rows kept plus rows reported."""

import json
import re

import numpy as np
import polars as pl
import pytest
from shops import K, day, fit_purchases, name, purchases, quick

from nextpick import Recommender
from nextpick.cli import main

RULES_ONLY = quick(signals={}, rankers={})
UNTIL = day(50).date()
MESSES = {
    "with no user": {"user": None},
    "of guests": {"user": "guest"},
    "with no item": {"item": None},
    "with no time": {"time": None},
    "with no event": {"event": None},
    "with the event 'order_failed'": {"event": "order_failed", "order_id": "none"},
    "with status": {"status": "cancelled"},
    "with a negative quantity": {"quantity": -1, "item": "never bought"},
}


def messy(seed):
    """A shuffled log, the rows of each kind that must be reported, its copies, and its sound rows."""
    random = np.random.default_rng(seed)
    sound = [
        {
            "user": f"u{random.integers(40)}",
            "item": name(random.integers(40)),
            "time": day(at % 50 + at / 1000),
            "order_id": str(at),
        }
        | {"event": random.choice(["view", "purchase"]), "status": "paid", "quantity": 1}
        for at in range(int(random.integers(300, 500)))
    ]
    rows = list(sound)
    expected = {}
    for kind, change in MESSES.items():
        expected[kind] = int(random.integers(0, 12))
        for at in range(expected[kind]):
            rows.append(sound[at] | {"order_id": f"{kind}{at}"} | change)
    expected["dated after"] = int(random.integers(0, 3))
    rows += [sound[0] | {"time": day(150 + 100 * at)} for at in range(expected["dated after"])]
    bought = [row for row in sound if row["event"] == "purchase"]
    expected["with the event 'refund'"] = expected["of purchases that"] = int(random.integers(0, 9))
    rows += [row | {"event": "refund", "time": day(50)} for row in bought[: expected["of purchases that"]]]
    copies = int(random.integers(0, 20))
    rows += bought[len(bought) - copies :]
    table = pl.DataFrame(rows).sample(fraction=1, shuffle=True, seed=seed)
    return table, {kind: count for kind, count in expected.items() if count}, copies, len(sound)


@pytest.mark.parametrize("seed", range(24))
def test_every_row_of_a_messy_log_is_kept_or_reported(seed, tmp_path):
    table, expected, copies, sound = messy(seed)
    source = [table, tmp_path / "log.csv", [table[::2], table[1::2]]][seed % 3]
    table.write_csv(tmp_path / "log.csv")
    model = fit_purchases(source, recipe=RULES_ONLY, until=UNTIL)
    account = model.account
    assert account.rows == len(table) == account.kept + account.merged + sum(account.left_out.values())
    assert account.kept == len(model.model.data.log) == sound - expected.get("of purchases that", 0)
    assert account.merged == copies
    assert len(account.left_out) == len(expected)
    for kind, count in expected.items():
        assert [own for description, own in account.left_out.items() if description.startswith(kind)] == [count]


@pytest.mark.parametrize("seed", range(8))
def test_an_update_adds_up_too_and_ends_with_the_log_of_one_fit(seed, caplog):
    table = messy(seed)[0]
    model = fit_purchases(table.filter(pl.col("time") < day(40)), recipe=RULES_ONLY)
    caplog.set_level("INFO", "nextpick")
    model.update(table, until=UNTIL)
    read, *parts = map(int, re.findall(r"(\d+) (?:rows read|left out|merged|kept)", caplog.text))
    assert read == len(table) == sum(parts)
    assert len(model.model.data.log) == fit_purchases(table, recipe=RULES_ONLY, until=UNTIL).account.kept


def test_a_wide_logs_rows_add_up():
    rows = [(user, day(31 * month), 1, int(month > user % 4)) for user in range(30) for month in range(5)]
    wide = pl.DataFrame(
        [*rows, (None, day(0), 1, 1), (1, day(400), 1, 1)], ["user", "time", "card", "loan"], orient="row"
    )
    account = Recommender("adoption", recipe=RULES_ONLY, products="card,loan", until="2024-12-31").fit(wide).account
    assert (account.rows, account.kept, list(account.left_out.values())) == (152, 150, [1, 1])


def test_fit_prints_the_account_and_the_report_shows_the_same(tmp_path, capsys):
    events = purchases().events.rename({"user": "Customer ID"}).with_columns(note=pl.lit("x"))
    pl.concat([events, events.head(2), events.head(3).with_columns(item=None)]).write_csv(tmp_path / "log.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(tmp_path / "log.csv"), "--task", "purchase", "--preset", "fast", "--out", str(tmp_path / "m")])
    printed = [
        "805 rows read",
        "  3 left out: with no item",
        "  2 merged into an identical row",
        "800 kept, of 100 users and 40 items",
        "Columns used: Customer ID (user), item, time, price",
        "Columns left out: note",
        "Counts as buying: every row that is kept",
        "Covers: 2024-01-01 to 2024-02-25",
    ]
    assert "\n".join(printed) in capsys.readouterr().err
    report = Recommender("purchase", k=K, recipe=quick()).evaluate(tmp_path / "log.csv", folds=1)
    assert report.findings.story.account == Recommender.load(tmp_path / "m").account
    assert all(line in report.html for line in printed[4:])
    assert json.loads(json.dumps(report.metrics))["story"]["account"]["rows"] == 805


def test_the_report_names_no_customer_unless_asked():
    model = Recommender("purchase", k=K, recipe=quick())
    assert not re.search(r"u\d{4}", model.evaluate(purchases().events, folds=1).html)
    assert re.search(r"u\d{4}", model.evaluate(purchases().events, folds=1, sample_ids=True).html)
