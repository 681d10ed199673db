"""LightGBM, from the extra of that name."""

from pathlib import Path
from typing import Any

from nextpick.arrays import Array
from nextpick.data.views import Candidates
from nextpick.errors import InputError, require
from nextpick.executor import thread_count
from nextpick.model_files import read_bytes
from nextpick.rankers.boosted import Batch, Boosted, Trees, patience


class LightGBMTrees(Trees):
    kind = "lightgbm"

    def _predict(self, candidates: Candidates) -> Array:
        return self.model.predict(candidates.columns(self.names), raw_score=True, num_threads=1)

    def _gains(self) -> Array:
        return self.model.feature_importance("gain")

    def _attribute(self, features: Array) -> Array:
        return self.model.predict(features, pred_contrib=True, num_threads=1)

    def _save(self, stem: Path) -> None:
        self.model.save_model(f"{stem}.txt")

    @staticmethod
    def _load(stem: Path) -> Any:
        return require("lightgbm", "lightgbm").Booster(model_str=read_bytes(Path(f"{stem}.txt")).decode())


class LightGBMRanker(Boosted):
    kind: str = "lightgbm"

    def check(self) -> None:
        require("lightgbm", "lightgbm")

    def _grow(self, train: Batch, valid: Batch | None, names: tuple[str, ...], rounds: int, seed: int) -> Trees:
        lightgbm = require("lightgbm", "lightgbm")
        listwise = self.loss == "ranking"

        def dataset(batch: Batch, reference: Any = None) -> Any:
            extras = {"init_score": batch.offset, "weight": batch.weight, "reference": reference}
            return lightgbm.Dataset(
                batch.features, batch.label, group=batch.group_sizes if listwise else None, **extras
            )

        params = {
            "objective": "lambdarank" if listwise else "binary",
            "eval_at": [20],
            "learning_rate": self.learning_rate,
            "num_leaves": max(2, 2 ** (self.depth - 1)),
            "min_data_in_leaf": 50,
            "lambda_l2": self.l2,
            "feature_fraction": self.column_share,
            "bagging_fraction": self.row_share,
            "bagging_freq": 1,
            "max_bin": self.bins,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": thread_count(),
            "verbosity": -1,
            **self.params,
        }
        data, stopping = dataset(train), {}
        if valid is not None:
            stop = lightgbm.early_stopping(patience(rounds), verbose=False)
            stopping = {"valid_sets": [dataset(valid, data)], "callbacks": [stop]}
        try:
            model = lightgbm.train(params, data, rounds, **stopping)
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"LightGBM could not train with this recipe: {error}") from error
        return LightGBMTrees(model, names, model.best_iteration or rounds, listwise)
