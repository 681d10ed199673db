"""A signal in a package of its own, through every command."""

import os
import subprocess
import sys

import polars as pl
import pytest
from servers import items, running
from shops import ITEMS, lists, log_of, name, purchases

from nextpick import InputError, Recommender

SIGNAL = '''
import numpy as np
import polars as pl

from nextpick import Signal, Source


class Successors(Signal):
    """Joins a table of its own by the items' real ids."""

    kind: str = "successors"
    table: str
    reason = "comes after {item}"

    def fit(self, snapshot):
        table = pl.read_csv(self.table)
        item = snapshot.item_ids.encode(table["item"])
        successor = np.full(snapshot.n_items, -1)
        successor[item[item >= 0]] = snapshot.item_ids.encode(table["next"])[item >= 0]
        return {"successor": successor}

    def propose(self, state, queries):
        history = queries.history
        successor = history.last(state["successor"].take(history.item, mode="clip"), empty=-1)
        return {"next": Source.of(queries, np.arange(len(queries)), successor, scores=1.0, take=1)}
'''
RECIPE = """
training = { folds = 2, refit = false }
signals.own = { kind = "successors", table = 'TABLE' }
rankers.main = { kind = "catboost", rounds = 15, learning_rate = 0.4, depth = 3, column_share = 1.0 }
"""
FIT = ("fit", "log.csv", "--task", "purchase", "--recipe", "recipe.toml", "--out", "model")


@pytest.fixture
def work(tmp_path):
    """A log, and a recipe whose only signal is the plug-in's."""
    purchases().events.write_csv(tmp_path / "log.csv")
    rows = [(name(item), name(item + 1)) for item in range(ITEMS)]
    pl.DataFrame(rows, schema=["item", "next"], orient="row").write_csv(tmp_path / "successors.csv")
    (tmp_path / "recipe.toml").write_text(RECIPE.replace("TABLE", str(tmp_path / "successors.csv")))
    return tmp_path


def package(folder, entry_point=None):
    (folder / "shop_signals").mkdir(parents=True)
    (folder / "shop_signals" / "__init__.py").write_text(SIGNAL)
    if entry_point:
        info = folder / "shop_signals-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shop-signals\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[nextpick.plugins]\nsuccessors = {entry_point}\n")
    return folder


def run(work, *arguments, **variables):
    """With -P, since the installed command does not have the current folder on its path."""
    command = [sys.executable, "-P", "-m", "nextpick", *map(str, arguments)]
    return subprocess.run(command, cwd=work, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("installed", [True, False], ids=["entry point", "--plugin"])
def test_it_is_fitted_served_updated_and_made_to_forget(work, installed):
    site = package(work / "site", "shop_signals" if installed else None)
    option = () if installed else ("--plugin", "shop_signals")

    def nextpick(*arguments):
        done = run(work, *arguments, *option, PYTHONPATH=str(site))
        assert done.returncode == 0, done.stderr

    nextpick(*FIT)
    log_of(("ann", "i07", 55)).with_columns(price=1.0).write_csv(work / "new.csv")
    (work / "gone.csv").write_text("user\nu0001\n")
    nextpick("update", "model", "new.csv", "--forget", "gone.csv")
    nextpick("recommend", "model", "--out", "lists.csv", "--explain")
    found = pl.read_csv(work / "lists.csv")
    assert found.filter(user="ann", rank=1).select("item", "reason").rows() == [("i08", "comes after i07")]
    assert "u0001" not in found["user"]
    with running(work / "model", "--workers", "2", *option, PYTHONPATH=str(site)) as (client, _):
        answers = [client.post("/recommend", json={"user": "ann"}) for _ in range(5)]
        assert all(items(answer) == lists(found)["ann"] for answer in answers)

    refused = run(work, "recommend", "model", "--out", "lists.csv")
    assert refused.returncode == 1
    assert "not 'successors'" in refused.stderr
    assert "--plugin" in refused.stderr


def test_a_clusters_workers_import_a_file_that_is_not_installed(work):
    distributed = pytest.importorskip("distributed")
    (work / "my_signals.py").write_text(SIGNAL)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        done = run(work, *FIT, "--plugin", "my_signals.py", "--scheduler", cluster.scheduler_address)
        assert done.returncode == 0, done.stderr
        assert cluster.scheduler.n_tasks


def test_an_entry_point_that_cannot_be_imported_is_named(work):
    done = run(work, *FIT, PYTHONPATH=str(package(work / "site", "shop_signals.missing")))
    assert "Cannot import shop_signals.missing, which offers the kind 'successors'" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("no_such_module", "No module named 'no_such_module'"),
        ("missing.py", "there is no such file"),
        ("signals/own", "no module's name"),
        ("json.py", "has the name of another module"),
    ],
)
def test_a_plugin_that_cannot_be_imported_is_named(plugin, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "json.py").touch()
    with pytest.raises(InputError, match=message):
        Recommender("purchase", plugin=plugin)
