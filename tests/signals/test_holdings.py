"""Holdings in long and wide form: what counts as an adoption, and the features around it."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from logs import candidates_of, features_of
from shops import lists

from nextpick import Recommender
from nextpick.cli import main
from nextpick.data.erasure import Erased
from nextpick.data.periods import adoptions
from nextpick.data.snapshot import Snapshot
from nextpick.errors import InputError
from nextpick.io.reading import prepare
from nextpick.kernels.arrays import row_ids
from nextpick.signals.holdings import Holdings

_CELLS = {"0": 0, "1": 1, "?": None, " ": None}


def month(number, day=28):
    return datetime(2024, number, day)


def wide(first=1, **users):
    """From "card/loan" strings with a character a month: 0, 1, ? for an empty cell, and a space for no row."""
    rows = [
        (user, month(at), _CELLS[card], _CELLS[loan])
        for user, text in users.items()
        for at, (card, loan) in enumerate(zip(*text.split("/"), strict=True), first)
        if card != " "
    ]
    return pl.DataFrame(rows, {"user": str, "time": pl.Datetime, "card": pl.Int8, "loan": pl.Int8}, orient="row")


def long(table):
    return table.unpivot(index=["user", "time"], variable_name="item").filter(value=1).drop("value")


def read(table, users=None, **options):
    if "item" not in getattr(table, "columns", ()):
        options = {"products": "card,loan"} | options
    model = Recommender("adoption", **options)
    prepared = prepare(model.task, model.reading, table, None, users, Erased())
    return prepared.task, prepared.data


def labelled(table):
    """(user, product, month) of every label that training would see."""
    task, data = read(table)
    found = set()
    for fold in task.folds(data, 12):
        cuts = task.cuts(data, fold, 1, 0)
        history = data.log.between(data.log.offsets[cuts.user], cuts.seen)
        labels = task.labels(
            task.ask(data, history, cuts.user, fold.now, {}), data.log.between(cuts.seen, cuts.end), "*"
        )
        number = np.datetime64(fold.now, "ms").item().month
        users, items = data.users.decode(cuts.user[row_ids(labels.offsets)]), data.items.decode(labels.values)
        found |= {(user, item, number) for user, item in zip(users, items, strict=True)}
    assert len(adoptions(data.log, data.schema, data.presence, task.now(data)).item) == len(found)
    return found


def described(table, before=None):
    """Each feature as [users, card | loan]."""
    task, data = read(table)
    now = task.now(data) if before is None else int(np.datetime64(month(before, 1), "ms").astype(np.int64))
    snapshot, signal = Snapshot.of(data, now, data.log.before(now)), Holdings(products=2)
    queries = task.ask(data, snapshot.log, np.arange(len(data.users), dtype=np.int32), now, {})
    found = features_of(signal, signal.fit(snapshot), queries, candidates_of([[0, 1]] * len(queries)))
    return {name: values.reshape(-1, 2) for name, values in found.items()}


PANEL = wide(again="1011/1111", gap="0 11/1 11", late="  11/  01", empty="0011/0000")


def test_a_missing_row_is_nothing_held_in_long_form_and_unknown_in_wide_form():
    both = {("again", "card", 3), ("late", "loan", 4)}
    assert labelled(long(PANEL)) == both | {("gap", "card", 3), ("gap", "loan", 3)}
    assert labelled(PANEL) == both | {("empty", "card", 3)}


def test_an_empty_cell_is_never_an_adoption():
    table = wide(a="1?11/0010", b="0?11/1111", c="??11/1111", d="0?01/1111", e="000?/1111")
    assert labelled(table) == {("a", "loan", 3), ("d", "card", 4)}


def test_transitions_and_the_run_of_zeros():
    found = described(wide(a="0110100/1111111", b="01 1000/00 0000"))
    fields = np.stack([found[name] for name in ("00", "01", "10", "11", "last", "zero_run")], axis=-1)
    assert fields[0].tolist() == [[1, 2, 2, 1, 0, 2], [0, 0, 0, 6, 1, 0]]
    assert fields[1].tolist() == [[2, 1, 1, 0, 0, 3], [4, 0, 0, 0, 0, 6]]
    assert found["held"][:, 0].tolist() == [1, 0]
    assert found["product_1.11"].tolist() == [[6, 6], [0, 0]]


def test_lags_go_by_the_calendar_in_long_form():
    found = described(long(wide(a="10000/00000", b="11111/11111")))
    assert [found[name][0, 0] for name in ("10", "00", "zero_run")] == [1, 3, 4]


def test_the_set_is_encoded_from_earlier_periods_only():
    found = described(wide(a="111/010", b="111/000", c="000/000"), before=3)
    rate = 1.5 / 4  # smoothed: one of three took the loan in February
    assert found["set_rate"][1:, 1] == pytest.approx([(1 + 30 * rate) / 32, 30 * rate / 31])
    other_future = described(wide(a="111/011", b="111/001", c="001/001"), before=3)
    for name, values in found.items():
        np.testing.assert_array_equal(other_future[name], values, err_msg=name)


def incomes(data, numbers, user="a"):
    times = np.array([month(number, 1) for number in numbers], "datetime64[ms]").astype(np.int64)
    return data.user_attributes.traits(data.users.encode(pl.Series([user] * len(times))), times)["income"]


@pytest.mark.parametrize("form", ["wide", "table", "both"])
def test_attributes_are_read_as_of_the_period(form):
    table = wide(a="0011/1111").with_columns(income=pl.Series([10, 10, 30, 40]))
    sources = {
        "wide": (table, None),
        "table": (long(table.drop("income")), table.select("user", "time", "income")),
        "both": (table, pl.DataFrame({"user": ["a"], "age": [33]})),
    }
    _, data = read(*sources[form], features=None if form == "table" else "income")
    np.testing.assert_array_equal(incomes(data, range(1, 6)), [np.nan, 10, 10, 30, 40])
    assert len(data.user_attributes.table) == (4 if form == "table" else 3)
    assert ("age" in data.user_attributes.numeric) == (form == "both")


def test_products_must_be_named_since_flags_look_like_them():
    table = PANEL.with_columns(Active=True, age=40, Unsold=0)
    with pytest.raises(InputError, match=r"--products card,loan,Active,Unsold"):
        read(table, products=None)
    _, data = read(table, products="c*d, loan, unsold")
    assert data.items.values.sort().to_list() == ["Unsold", "card", "loan"]
    assert not data.user_attributes.table.width


@pytest.mark.parametrize(
    ("table", "products", "message"),
    [
        (PANEL.with_columns(loan=2), "card,loan", r"panel.csv, column 'loan': '2' is not 0, 1"),
        (PANEL, "card,ind_*", r"panel.csv has no column like 'ind_\*'"),
        (PANEL.with_columns(card=0, loan=0), "card,loan", "no product column holds a 1"),
        (long(PANEL).rename({"item": "thing"}).with_columns(online=1), None, "no item column"),
    ],
)
def test_bad_wide_files_are_refused(tmp_path, table, products, message):
    table.write_csv(tmp_path / "panel.csv")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "panel.csv", products=products)


def test_products_belong_to_adoption():
    with pytest.raises(InputError, match="--products belongs to --task adoption"):
        Recommender("purchase", products="card")


def test_histories_and_updates_may_be_wide(tmp_path):
    PANEL.with_columns(tier=pl.col("user").str.head(1), income=5).write_csv(tmp_path / "panel.csv")
    arguments = [
        "--task",
        "adoption",
        "--products",
        "card,lo*",
        "--features",
        "tier,income",
        "--preset",
        "fast",
        "--out",
        str(tmp_path / "model"),
    ]
    with pytest.raises(SystemExit) as stopped:
        main(["fit", str(tmp_path / "panel.csv"), *arguments])
    assert not stopped.value.code
    model = Recommender.load(tmp_path / "model")
    assert lists(model.recommend()) == {"empty": ["loan"]}
    may = wide(5, again="0/0", late="?/0", stranger="0/1").with_columns(tier=pl.lit("z"), income=7)
    expected = {"again": {"card", "loan"}, "late": {"loan"}, "stranger": {"card"}}
    assert {user: set(own) for user, own in lists(model.recommend(history=may)).items()} == expected
    assert lists(model.recommend()) == {"empty": ["loan"]}
    updated = lists(model.update(may).recommend())
    assert {user: set(own) for user, own in updated.items()} == expected | {"empty": {"loan"}}
    np.testing.assert_array_equal(incomes(model.model.data, [5, 6], "again"), [5, 7])
