"""A signal's features may change only with its `version`, or stored rankers would be scored with other numbers.

After raising a version, or adding a feature, a signal or a shop, record the outputs again:

    PYTHONPATH=tests python tests/signals/test_output_versions.py
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from every_signal import SETTINGS, installed, recipe_of
from shops import SHOPS, quick, regional, stocked

from nextpick.data.queries import Candidates
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.vectors import same_for_all
from nextpick.model.pipeline import Pipeline
from nextpick.model.retrieval import RULES
from nextpick.signals import Signal, popularity
from nextpick.signals.rules import Rules
from nextpick.train.fitted_fold import FittedFold

RECORD = Path(__file__).with_name("outputs.json")
KINDS = [RULES, *SETTINGS]
SPECIAL = {"stocked": stocked, "regional": regional}
OWN_SHOP = {"changes": "stocked", "embeddings": "stocked", "peers": "regional"}  # the others give them nothing
# Their fits differ between processors.
ROUNDED_BY_LIBRARIES = {"ease", "factors", "slist", "text", "towers", "transformer", "word2vec"}


@cache
def prepared(shop):
    return (SHOPS | SPECIAL)[shop]().prepared()


def described(kind, shop):
    """The rules' features, which include the fusion of sources; or a signal's, of every item for some users."""
    task, data = prepared(shop)
    fold = task.folds(data, 1)[0]
    pipeline = Pipeline.fit(
        quick() if kind == RULES else recipe_of(kind), task, Snapshot.of(data, fold.now, fold.known)
    )
    queries, _ = FittedFold(data, pipeline, fold).queries(task.cuts(data, fold, 1, seed=0)[:40])
    own = {name for name in pipeline.feature_names(queries) if name.startswith(f"{kind}.")}
    if kind == RULES:
        return pipeline.retrieve(queries, frozenset(own)).described()
    every_item = Candidates(*same_for_all(np.arange(len(data.items), dtype=np.int32), len(queries)))
    return pipeline.describe(queries, every_item, frozenset(name for name in own if not name.endswith(".rank")))


def fingerprint(values):
    """A mean in which each value has a weight of its own, so that values cannot swap unseen."""
    weights = 1 + np.sin(np.arange(len(values)))
    return float(f"{np.mean(np.abs(np.nan_to_num(values, nan=-0.37)) * weights):.5g}")


def outputs(kind):
    """For each feature, its fingerprint on each shop that has it."""
    found = {}
    for shop in [OWN_SHOP[kind]] if kind in OWN_SHOP else SHOPS:
        candidates = described(kind, shop)
        for name in candidates.names:
            found.setdefault(name, {})[shop] = fingerprint(candidates.column(name))
    return found


def version_of(kind):
    return (Rules if kind == RULES else Signal.kinds[kind]).version


def changed(kind, recorded, found):
    tolerance = 0.05 if kind in ROUNDED_BY_LIBRARIES else 2e-4
    now = {name: {shop: found.get(name, {}).get(shop) for shop in then} for name, then in recorded.items()}
    return [name for name, then in recorded.items() if now[name] != pytest.approx(then, rel=tolerance)]


def shops_by_feature(features):
    return {name: set(by_shop) for name, by_shop in features.items()}


def record():
    return json.loads(RECORD.read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_gives_what_was_recorded_for_its_version(kind):
    if kind != RULES and not installed(kind):
        pytest.skip(f"{kind} needs an extra")
    recorded, found = record()[kind], outputs(kind)
    assert version_of(kind) == recorded["version"], "Record the new version's outputs, as this file's top says."
    assert not changed(kind, recorded["features"], found), "These features have changed. Raise the signal's version."
    assert shops_by_feature(found) == shops_by_feature(recorded["features"]), "Record what is new, as the top says."


def test_one_changed_constant_shows(monkeypatch):
    monkeypatch.setattr(popularity, "_PRIOR", 12.0)
    assert changed("popularity", record()["popularity"]["features"], outputs("popularity"))


if __name__ == "__main__":
    before = record() if RECORD.exists() else {}
    lines = []
    for kind in KINDS:
        features = outputs(kind)
        same_version = kind in before and before[kind]["version"] == version_of(kind)
        if same_version and (names := changed(kind, before[kind]["features"], features)):
            raise SystemExit(f"{names[0]} has changed. Raise the version of {kind} first.")
        if same_version:  # what was recorded stays, since libraries round differently on each machine
            features = {name: new | before[kind]["features"].get(name, {}) for name, new in features.items()}
        rows = ",\n".join(f"    {json.dumps(name)}: {json.dumps(values)}" for name, values in features.items())
        lines.append(f'  "{kind}": {{"version": {version_of(kind)}, "features": {{\n{rows}\n  }}}}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
