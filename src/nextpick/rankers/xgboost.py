"""XGBoost, from the extra of that name."""

from pathlib import Path
from typing import Any

import numpy as np

from nextpick.arrays import Array
from nextpick.data.views import Candidates
from nextpick.errors import InputError, require
from nextpick.executor import thread_count
from nextpick.model_files import read_bytes
from nextpick.rankers.boosted import Batch, Boosted, Trees, patience


class XGBoostTrees(Trees):
    kind = "xgboost"

    def _predict(self, candidates: Candidates) -> Array:
        return self.model.inplace_predict(candidates.columns(self.names), predict_type="margin")

    def _gains(self) -> Array:
        gains = self.model.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{at}", 0.0) for at in range(len(self.names))])

    def _attribute(self, features: Array) -> Array:
        matrix = require("xgboost", "xgboost").DMatrix(features, nthread=1)
        return self.model.predict(matrix, pred_contribs=True, approx_contribs=True)

    def _save(self, stem: Path) -> None:
        self.model.save_model(f"{stem}.ubj")

    @staticmethod
    def _load(stem: Path) -> Any:
        content = bytearray(read_bytes(Path(f"{stem}.ubj")))
        return require("xgboost", "xgboost").Booster({"nthread": 1}, model_file=content)


class XGBoostRanker(Boosted):
    kind: str = "xgboost"

    def check(self) -> None:
        require("xgboost", "xgboost")

    def _grow(self, train: Batch, valid: Batch | None, names: tuple[str, ...], rounds: int, seed: int) -> Trees:
        xgboost = require("xgboost", "xgboost")
        listwise = self.loss == "ranking"

        def matrix(batch: Batch, reference: Any = None) -> Any:
            # XGBoost weighs whole groups in a ranking loss, not rows.
            extras = {"group": batch.group_sizes} if listwise else {"weight": batch.weight}
            # Its quantile sketches depend on how rows are shared among threads.
            shared = {"base_margin": batch.offset, "max_bin": self.bins, "ref": reference, "nthread": 1}
            return xgboost.QuantileDMatrix(batch.features, batch.label, **extras, **shared)

        params = {
            "objective": "rank:ndcg" if listwise else "binary:logistic",
            "base_score": 0.5,
            "learning_rate": self.learning_rate,
            "max_depth": self.depth,
            "reg_lambda": self.l2,
            "colsample_bytree": self.column_share,
            "subsample": self.row_share,
            "max_bin": self.bins,
            "seed": seed,
            "nthread": thread_count(),
            **self.params,
        }
        data, stopping = matrix(train), {}
        if valid is not None:
            stopping = {"evals": [(matrix(valid, data), "valid")], "early_stopping_rounds": patience(rounds)}
        try:
            model = xgboost.train(params, data, rounds, verbose_eval=False, **stopping)
        except xgboost.core.XGBoostError as error:
            raise InputError(f"XGBoost could not train with this recipe: {error}") from error
        if valid is not None:
            model = model[: model.best_iteration + 1]
        model.set_param({"nthread": 1})  # shards are scored side by side
        return XGBoostTrees(model, names, model.num_boosted_rounds(), listwise)
