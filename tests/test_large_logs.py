"""Nothing depends on how a log is partitioned, or on what lies on disk."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from cramped import cramp
from every_signal import SETTINGS, installed, recipe_of
from polars.testing import assert_frame_equal
from shops import day, prepare, purchases, quick, sessions

from nextpick import InputError, Query, Recommender
from nextpick.data.log import Log
from nextpick.data.snapshot import Snapshot
from nextpick.model.pipeline import Pipeline
from nextpick.runtime import spill
from nextpick.train.fitted_fold import FittedFold


def is_mapped(array):
    return spill._mapping_of(array) is not None


def assert_same_states(left, right):
    assert left.keys() == right.keys()
    for name, state in left.items():
        assert state.keys() == right[name].keys()
        for key, array in state.items():
            np.testing.assert_array_equal(array, right[name][key], err_msg=f"{name} {key}")


def test_every_task_gives_the_same_lists_also_when_saved_and_mapped(shop, fitted, monkeypatch, tmp_path):
    expected = fitted.recommend()
    cramp(monkeypatch)
    model = shop.fit()
    assert len(model.model.data.log.partitions) > 2 and is_mapped(model.model.data.log.time)
    assert model.summary == fitted.summary
    assert_frame_equal(model.recommend(), expected)
    model.save(tmp_path)
    assert not is_mapped(Recommender.load(tmp_path).model.data.log.time)
    loaded = Recommender.load(tmp_path, memory="2GB")
    assert is_mapped(loaded.model.data.log.time)
    assert_frame_equal(loaded.recommend(), expected)


def test_every_exact_signal_learns_the_same(shop, monkeypatch):
    recipe = recipe_of(*(kind for kind in SETTINGS if kind not in ("towers", "transformer") and installed(kind)))
    task, data = shop.prepared()
    fold = task.folds(data, 1)[0]
    expected = Pipeline.fit(recipe, task, Snapshot.of(data, fold.now, fold.known))
    cramp(monkeypatch)
    assert_same_states(Pipeline.fit(recipe, task, Snapshot.of(data, fold.now, fold.known)).states, expected.states)


def test_a_backtest_finds_the_same(shop, backtested, monkeypatch):
    cramp(monkeypatch)
    model = Recommender(shop.task, recipe=quick(), k=5, **shop.options)
    assert str(model.evaluate(shop.events, shop.items, shop.users, folds=2)) == str(backtested)


def untidy_sales():
    """In no order, with guests, blanks, copies, returns, a slip of the year, and a till that stamps each line."""
    random = np.random.default_rng(0)
    size = 4000
    basket = random.integers(900, size=size)
    rows = pl.DataFrame(
        {
            "customer": [f"c{own % 150:03}" if own % 41 else "guest" for own in basket],
            "product": [f"p{own}" if own else None for own in random.integers(60, size=size)],
            "invoice": [f"N{own}" for own in basket],
            "date": [f"{day(own / 15 + random.uniform(0, 0.01)):%d/%m/%Y %H:%M}" for own in basket],
            "quantity": random.choice([1, 2, -1], size, p=[0.7, 0.2, 0.1]),
            "price": [f"{own:.2f}" for own in random.uniform(1, 9, size)],
            "status": np.where(basket % 37 == 0, "cancelled", "paid"),
        }
    )
    return pl.concat([rows, rows.head(30), rows.head(1).with_columns(date=pl.lit("01/01/2071 10:00"))])


def in_a_database(rows, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE sales ({', '.join(rows.columns)})")
        database.executemany(f"INSERT INTO sales VALUES ({', '.join('?' * rows.width)})", rows.rows())
    return Query(f"sqlite:///{path}", "SELECT * FROM sales")


FORMS = {
    "frame": lambda rows, path: rows,
    "lazy": lambda rows, path: rows.lazy(),
    "csv": lambda rows, path: rows.write_csv(path),
    "csv.gz": lambda rows, path: path.write_bytes(gzip.compress(rows.write_csv().encode("utf-16"))) and None,
    "jsonl": lambda rows, path: rows.write_ndjson(path),
    "parquet": lambda rows, path: rows.write_parquet(path),
    "arrow": lambda rows, path: rows.write_ipc(path),
    "arrows": lambda rows, path: rows.write_ipc_stream(path),
    "folders": lambda rows, path: rows.write_parquet(path, partition_by="status"),
    "db": in_a_database,
}


@pytest.mark.parametrize("task", ["purchase", "cart"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_untidy_log_streams_to_the_same_events(form, task, monkeypatch, tmp_path):
    rows = untidy_sales()
    expected = prepare(rows, task, until="2025-01-01")[1]
    path = tmp_path / f"sales.{form}"
    source = FORMS[form](rows, path)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    cramp(monkeypatch)
    data = prepare(path if source is None else source, task, until="2025-01-01")[1]
    assert len(expected.settled) and data.settled.equals(expected.settled)
    assert data.log.equals(expected.log) and data.schema == expected.schema
    assert data.users.values.equals(expected.users.values) and data.items.values.equals(expected.items.values)
    assert not list(scratch.iterdir())


def test_an_update_gives_the_same_log_and_the_same_account(monkeypatch, caplog):
    rows = untidy_sales().sort(pl.col("date").str.to_datetime("%d/%m/%Y %H:%M"))

    def updated():
        model = Recommender("purchase", recipe=quick(rankers={})).fit(rows.head(3500))
        caplog.clear()
        with caplog.at_level("INFO", "nextpick"):
            model.update(rows.tail(900), forget=["c007"], until="2025-01-01")
        return model, [line for line in caplog.messages if "rows read" in line]

    expected, account = updated()
    cramp(monkeypatch)
    model, cramped_account = updated()
    assert "that the model has already" in account[0] and cramped_account == account
    assert model.model.data.log.equals(expected.model.data.log)
    assert_frame_equal(model.recommend(), expected.recommend())


def test_a_new_price_list_writes_neither_the_log_nor_the_tables_again(monkeypatch, tmp_path):
    def files(pattern):
        return {file.stat().st_ino for file in tmp_path.glob(pattern) if file.stat().st_size >= spill.SMALL}

    shop = purchases()
    shop.fit(recipe_of("covisit", "categories")).save(tmp_path)
    cramp(monkeypatch)
    before = files("content-*/*/*.npy")
    held_open = [file.open("rb") for file in tmp_path.glob("content-*/*/*.npy")]  # so that no number is given out again
    model = Recommender.load(tmp_path, memory="2GB").update(items=shop.items.with_columns(weight=pl.col("weight") + 1))
    model.save(tmp_path)
    for file in held_open:
        file.close()
    covisit = list(model.model.pipeline.states).index("covisit")
    assert set() < files("content-*/log/*.npy") <= before
    assert set() < files(f"content-*/signal-{covisit}/*.npy") <= before
    assert_frame_equal(Recommender.load(tmp_path).recommend(), model.recommend())


def test_events_past_the_four_billionth_are_counted_and_asked_about_like_others(tmp_path):
    task, data = sessions().prepared()
    fold = task.folds(data, 1)[0]
    shift = 2**32 + 5

    def shifted(name):
        column = getattr(data.log, name)
        sparse = np.memmap(tmp_path / name, column.dtype, "w+", shape=shift + len(column))
        sparse[shift:] = column
        return np.asarray(sparse)

    far = replace(data, log=Log(data.log.offsets + shift, *map(shifted, ("item", "time", "event", "step"))))
    far_fold = replace(fold, known=fold.known + shift, end=fold.end + shift)

    def features(data, fold):
        pipeline = Pipeline.fit(recipe_of("covisit", "popularity"), task, Snapshot.of(data, fold.now, fold.known))
        queries, _ = FittedFold(data, pipeline, fold).queries(task.cuts(data, fold, 2, 0))
        return pipeline.candidates(queries).features

    np.testing.assert_array_equal(features(far, far_fold), features(data, fold))


def test_what_only_a_late_row_shows_counts_for_all_rows(monkeypatch, tmp_path):
    rows = [
        {"user": at % 90, "item": at % 31, "time": 1_700_000_000 + at, "type": "view", "page": {"id": 1}}
        for at in range(3000)
    ]
    rows[1501] |= {"type": "purchase", "page": {"coupon": "new", "id": 2}}
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pl.DataFrame(rows).drop("page").write_csv(tmp_path / "log.csv")
    expected = prepare(tmp_path / "log.jsonl", "session")[1]
    cramp(monkeypatch)
    for name in ("log.jsonl", "log.csv"):
        data = prepare(tmp_path / name, "session")[1]
        assert data.schema.events == ("view", "purchase") and data.log.equals(expected.log)


def test_a_small_file_needs_no_scratch_folder_and_a_large_one_says_which_it_lacks(monkeypatch, tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(purchases().events.write_csv().encode()))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert len(prepare(path, "purchase")[1].log)
    cramp(monkeypatch)
    with pytest.raises(InputError, match=r"Cannot keep scratch files in .*missing.* TMPDIR"):
        prepare(path, "purchase")


def test_a_damaged_file_is_not_blamed_on_the_scratch_disk(monkeypatch, tmp_path):
    packed = gzip.compress(purchases().events.write_csv().encode() * 100)
    (tmp_path / "log.csv.gz").write_bytes(packed[:-8] + bytes(8))
    cramp(monkeypatch)
    with pytest.raises(InputError, match=r"log.csv.gz cannot be read"):
        prepare(tmp_path / "log.csv.gz", "purchase")
