"""CatBoost, the default: its symmetric trees predict several times faster than the others'."""

import json
import shutil
import tempfile
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nextpick.arrays import Array
from nextpick.data.views import Candidates
from nextpick.errors import InputError
from nextpick.executor import thread_count
from nextpick.model_files import read_bytes
from nextpick.rankers.boosted import Batch, Boosted, Trees, patience
from nextpick.rankers.symmetric import SymmetricTrees


class CatBoostTrees(Trees):
    kind = "catboost"

    def _predict(self, candidates: Candidates) -> Array:
        return self._trees.predict(candidates.features, candidates.positions(self.names))

    @cached_property
    def _trees(self) -> SymmetricTrees:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_model(f"{folder}/model.json", format="json")
            return SymmetricTrees.from_catboost(json.loads(Path(folder, "model.json").read_bytes()))

    def _gains(self) -> Array:
        return self.model.get_feature_importance(type="PredictionValuesChange")

    def _attribute(self, features: Array) -> Array:
        from catboost import Pool

        options = {"type": "ShapValues", "shap_calc_type": "Approximate", "shap_mode": "NoPreCalc", "thread_count": 1}
        return self.model.get_feature_importance(Pool(features, thread_count=1), **options)

    def _save(self, stem: Path) -> None:
        self.model.save_model(f"{stem}.cbm")

    @staticmethod
    def _load(stem: Path) -> Any:
        from catboost import CatBoost

        return CatBoost().load_model(blob=read_bytes(Path(f"{stem}.cbm")))


class CatBoostRanker(Boosted):
    kind: str = "catboost"
    gpu: Literal["never", "if-present"] = "never"  # a GPU sums in no fixed order, so its fits do not repeat exactly

    def _grow(self, train: Batch, valid: Batch | None, names: tuple[str, ...], rounds: int, seed: int) -> Trees:
        from catboost import CatBoost, CatBoostError, Pool

        listwise = self.loss == "ranking"

        def pool(batch: Batch) -> Pool:
            groups = np.repeat(np.arange(len(batch.group_sizes)), batch.group_sizes) if listwise else None
            extras = {"baseline": batch.offset[:, None], "group_id": groups, "weight": batch.weight}
            return Pool(batch.features, batch.label, thread_count=thread_count(), **extras)

        on_gpu = self.gpu == "if-present" and _has_gpu()
        params = {
            "loss_function": "QuerySoftMax" if listwise else "Logloss",
            "iterations": rounds,
            "learning_rate": self.learning_rate,
            "depth": self.depth,
            "l2_leaf_reg": self.l2,
            "border_count": self.bins,
            "boosting_type": "Plain",
            "bootstrap_type": "Bernoulli" if listwise or on_gpu else "MVS",  # MVS keeps the rows with large gradients
            "random_strength": 0,
            "subsample": self.row_share,
            "leaf_estimation_method": "Newton",
            "leaf_estimation_iterations": 1,
            "random_seed": seed,
            "thread_count": thread_count(),
            "allow_writing_files": False,
            "logging_level": "Silent",
            **({"task_type": "GPU"} if on_gpu else {"rsm": self.column_share}),  # on a GPU, rsm is for pairwise losses
            **self.params,
            "grow_policy": "SymmetricTree",  # these two are what SymmetricTrees reads
            "nan_mode": "Min",
        }
        try:
            model = CatBoost(params)
            if valid is None:
                model.fit(pool(train))
            else:
                model.fit(pool(train), eval_set=pool(valid), early_stopping_rounds=patience(rounds))
        except CatBoostError as error:
            raise InputError(f"CatBoost could not train with this recipe: {error}") from error
        return CatBoostTrees(model, names, model.tree_count_, listwise)


@cache
def _has_gpu() -> bool:
    """Without a driver CatBoost prints an error when it is asked, so the driver's own tool is looked for first."""
    from catboost.utils import get_gpu_device_count

    return shutil.which("nvidia-smi") is not None and get_gpu_device_count() > 0
