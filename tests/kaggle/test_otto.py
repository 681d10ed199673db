import json

import numpy as np
import polars as pl
import pytest
from shops import quick, sessions

from nextpick import InputError
from nextpick.cli import main
from nextpick.data.durations import DAY
from nextpick.kaggle import COMPETITIONS, otto, submit
from nextpick.recipes import load_recipe
from nextpick.train.fit_setup import FitSetup
from nextpick.train.fold_examples import collect
from nextpick.train.sampling import ITEMS

TYPES = ("clicks", "carts", "orders")
START = 1_660_000_000_000


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def session(number, aids, types=("clicks",), pause=1000):
    events = [
        {"aid": aid, "ts": START + number * 3_600_000 + at * pause, "type": types[at % len(types)]}
        for at, aid in enumerate(aids)
    ]
    return {"session": number, "events": events}


@pytest.fixture
def folder(tmp_path):
    kinds = ("clicks", "clicks", "carts", "clicks", "carts", "orders")
    write_lines(
        tmp_path / "train.jsonl", [session(n, [(n * 3 + at) % 40 for at in range(6)], kinds) for n in range(15)]
    )
    return tmp_path


def submitted(path):
    header, *rows = path.read_text().splitlines()
    assert header == "session_type,labels"
    lists = {key: [int(aid) for aid in labels.split(" ")] for key, labels in (row.split(",") for row in rows)}
    assert len(lists) == len(rows)
    assert all(len(set(aids)) == len(aids) == 20 for aids in lists.values())
    return lists


def test_test_sessions_get_three_lists_and_teach_the_signals(folder):
    write_lines(folder / "test.jsonl", [session(100, [77, 78]), session(101, [77])])
    submit("otto", folder, folder / "out.csv", recipe=quick(rankers={}))
    lists = submitted(folder / "out.csv")
    assert set(lists) == {f"{number}_{kind}" for number in (100, 101) for kind in TYPES}
    assert 78 in lists["101_clicks"]


def test_test_sessions_from_before_the_train_file_are_refused(folder):
    write_lines(folder / "test.jsonl", [session(-5, [77, 78])])
    with pytest.raises(InputError, match=r"test\.jsonl begins at 2022-08-08 .* before most of the train"):
        submit("otto", folder, folder / "out.csv")


@pytest.mark.parametrize("recipe", ["otto-itemcf", "otto-covisit"])
def test_a_tiny_train_file_alone_gives_lists_for_its_own_sessions(recipe, folder, capsys):
    if recipe == "otto-covisit":
        pytest.importorskip("gensim")
    with pytest.raises(SystemExit, match="0"):
        main(["kaggle", "otto", str(folder), "--out", str(folder / "out.csv"), "--recipe", recipe])
    assert set(submitted(folder / "out.csv")) == {f"{number}_{kind}" for number in range(15) for kind in TYPES}
    assert "test.jsonl" in capsys.readouterr().err


def test_the_item_cf_recipe_has_its_patterns():
    signals = load_recipe("otto-itemcf", "session").signals.values()
    patterns = [pattern for signal in signals if signal.kind == "covisit" for pattern in signal.patterns.values()]
    users = [signal for signal in signals if signal.kind == "similar-users"]
    direct = [pattern for pattern in patterns if pattern.hops == 1]
    assert (len(set(map(repr, direct))), sum(p.take > 0 and p.grow for p in direct)) == (59, 14)
    assert (len(users), sum(signal.take > 0 and signal.grow for signal in users)) == (6, 2)


def test_batches_keep_the_files_order_within_a_timestamp(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "train.jsonl", [session(n, [9, 3, 5], pause=0) for n in (2, 1, 0)])
    whole = otto.read_sessions(path)
    assert whole.sort("user", "time", "item")["item"].to_list() == [9, 3, 5] * 3
    assert whole.filter(user=0)["time"].to_physical().to_list() == [START, START + 1, START + 2]
    monkeypatch.setattr(otto, "_BATCH_BYTES", 10)
    assert otto.read_sessions(path).equals(whole)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"session": 1, "events": [{"aid": 1, "ts": 5, "type": "views"}]}', "'type' is 'views'"),
        ('{"session": 1, "events": [{"aid": "x", "ts": 5, "type": "carts"}]}', "'aid' is 'x'"),
        ('{"session": 1, "events": [{"aid": 9999999999, "ts": 5, "type": "carts"}]}', "'aid' is 9999999999"),
        ('{"session": 1, "events": [{"aid": 1, "type": "carts"}]}', "'ts' is None"),
        ('{"session": 1, "events": []}', "'events' must be"),
        ('{"session": 1, "eve', ".* JSON"),
    ],
)
def test_a_bad_line_is_named(line, message, folder, monkeypatch):
    monkeypatch.setattr(otto, "_BATCH_BYTES", 1000)
    with (folder / "train.jsonl").open("a") as stream:
        stream.write(line)
    with pytest.raises(InputError, match=f"train.jsonl, line 16: {message}"):
        submit("otto", folder, folder / "out.csv")


def test_score_agrees_with_a_plain_reference(tmp_path, capsys):
    random = np.random.default_rng(0)

    def aids(most):
        return random.integers(40, size=random.integers(most)).tolist()

    rows = [(f"{random.integers(220)}_{TYPES[random.integers(3)]}", aids(30)) for _ in range(900)]
    labels = []
    for number in range(200):
        own = {"clicks": int(random.integers(8)), "carts": sorted(set(aids(60))), "orders": sorted(set(aids(3)))}
        labels.append({"session": number, "labels": {kind: true for kind, true in own.items() if true != []}})
    lists, expected = dict(rows), 0
    for kind, weight in zip(TYPES, (0.1, 0.3, 0.6), strict=True):
        hits = possible = 0
        for line in labels:
            if true := line["labels"].get(kind):
                true = {true} if kind == "clicks" else set(true)
                hits += len(true & set(lists.get(f"{line['session']}_{kind}", [])[:20]))
                possible += min(20, len(true))
        expected += weight * hits / possible
    text = [(key, " ".join(map(str, own))) for key, own in rows]
    pl.DataFrame(text, schema=["session_type", "labels"], orient="row").write_csv(tmp_path / "out.csv")
    truth = write_lines(tmp_path / "test_labels.jsonl", labels)
    with pytest.raises(SystemExit, match="0"):
        main(["score", str(tmp_path / "out.csv"), str(truth), "--metric", "otto"])
    assert f" {expected:.6f} " in capsys.readouterr().out


def test_a_fold_has_the_form_of_the_test_week():
    task, data = sessions().prepared()
    cut_from = data.log.span[1] - 5 * DAY
    task = task.model_copy(update={"cut_from": cut_from})
    fold = task.folds(data, 2)[0]
    cuts = task.cuts(data, fold, 3, seed=4)
    snapshot = task.snapshot(data, fold, seed=4)
    seen = cuts.seen - data.log.offsets[cuts.user]
    assert len(cuts.user) == len(set(cuts.user)) > 20
    assert (seen < (cuts.end - data.log.offsets[cuts.user])).all()
    assert len(snapshot.log) == (fold.known - data.log.offsets[:-1]).sum() + (cuts.seen - fold.known[cuts.user]).sum()
    assert snapshot.log.time.max() < cut_from == snapshot.now


def test_the_test_weeks_features_are_learnt_from(folder):
    random = np.random.default_rng(0)
    lines = [session(n, random.integers(40, size=8).tolist(), TYPES) for n in range(1200)]
    write_lines(folder / "train.jsonl", lines[:1000])
    write_lines(folder / "test.jsonl", lines[1000:])
    model = COMPETITIONS["otto"].recommender(recipe=quick(signals={"aftermath": {"kind": "aftermath"}}))
    list(otto.solve(model, folder))
    data, task = model.model.data, model.model.pipeline.task
    setup = FitSetup(data, task, model.model.pipeline.recipe, seed=0)
    _, examples, _ = collect(setup)
    rows = examples["clicks", ITEMS]
    assert all(np.nanstd(rows.column(name)) > 0 for name in rows.names if name.startswith("aftermath."))
    assert rows.user.max() < 1000
