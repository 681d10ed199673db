"""XGBoost, from the extra of that name."""

import re
import threading
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nextpick.data.queries import Candidates
from nextpick.errors import InputError, require
from nextpick.kernels.arrays import Array
from nextpick.rankers.boosted import Boosted, patience
from nextpick.rankers.learner import TrainingRows
from nextpick.rankers.params import NO_CATEGORIES, Vocabulary, reasons_by_name, whole_number
from nextpick.rankers.trees import Trees
from nextpick.runtime.executor import thread_count
from nextpick.runtime.stored_files import read_bytes

# XGBoost has no table of these. It takes both names of a pair, and lets one win.
_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
    "n_estimators": "num_boost_round",
    "num_round": "num_boost_round",
}
_REFUSALS = {
    NO_CATEGORIES: "enable_categorical feature_types max_cat_threshold max_cat_to_onehot",
    "each row starts from a score that undoes the sampling of negatives": "base_score boost_from_average",
    "a candidate is either true or not": "num_class num_target multi_strategy",
}
_catching_warnings = threading.Lock()


class XGBoostTrees(Trees):
    """A fitted XGBoost booster."""

    kind = "xgboost"

    def _predict(self, candidates: Candidates) -> Array:
        return self.model.inplace_predict(candidates.columns(self.names), predict_type="margin")

    def _gains(self) -> Array:
        gains = self.model.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{position}", 0.0) for position in range(len(self.names))])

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
    """Depth-wise trees from histograms."""

    kind: str = "xgboost"

    def check(self) -> None:
        """Needs the extra `xgboost`."""
        require("xgboost", "xgboost")

    def _vocabulary(self) -> Vocabulary:
        """Any name passes here, since only training shows which ones XGBoost uses."""
        return Vocabulary(
            "XGBoost",
            main_names={name: _ALIASES.get(name, name) for name in self.params},
            refused=reasons_by_name(_REFUSALS),
            fields={"num_boost_round": "rounds", "max_bin": "bins"},
            threads="nthread",
        )

    def _check_values(self) -> None:
        if self.params.get("booster") == "gblinear":
            raise self._vocabulary().refusal("booster", "a linear model has no trees to explain its scores by")
        params = {"objective": self._objective(), **self.params}
        params.pop("early_stopping_rounds", None)
        if unused := _unused(tuple(params.items())):
            raise InputError(f"params: XGBoost has no setting {unused}, or none that it uses beside the others.")

    def _objective(self) -> str:
        return "rank:ndcg" if self.loss == "ranking" else "binary:logistic"

    def _grow(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        xgboost = require("xgboost", "xgboost")
        listwise = self.loss == "ranking"

        def matrix(rows: TrainingRows, reference: Any = None) -> Any:
            # XGBoost weighs whole groups in a ranking loss, not rows.
            extras = {"group": rows.group_sizes} if listwise else {"weight": rows.weight}
            if self.params.get("tree_method") in ("exact", "approx") or "updater" in self.params:  # no histograms
                return xgboost.DMatrix(rows.features, rows.label, base_margin=rows.offset, nthread=1, **extras)
            # Its quantile sketches depend on how rows are shared among threads.
            shared = {"base_margin": rows.offset, "max_bin": self.bins, "ref": reference, "nthread": 1}
            return xgboost.QuantileDMatrix(rows.features, rows.label, **extras, **shared)

        params = {
            "objective": self._objective(),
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
        wait = whole_number("early_stopping_rounds", params.pop("early_stopping_rounds", patience(rounds)), least=0)
        data = matrix(train)
        stopping = {}
        if valid is not None and wait:
            stopping = {"evals": [(matrix(valid, data), "valid")], "early_stopping_rounds": wait}
        try:
            model = xgboost.train(params, data, rounds, verbose_eval=False, **stopping)
        except xgboost.core.XGBoostError as error:
            raise InputError(f"XGBoost could not train with this recipe: {error}") from error
        if stopping:
            model = model[: model.best_iteration + 1]
        model.set_param({"nthread": 1})  # shards are scored side by side
        return XGBoostTrees(model, names, model.num_boosted_rounds(), listwise)


@lru_cache(64)
def _unused(params: tuple[tuple[str, Any], ...]) -> str | None:
    """The names that XGBoost warns of as it grows one tree on two rows."""
    xgboost = require("xgboost", "xgboost")
    data = xgboost.DMatrix(np.array([[0.0], [1.0]]), [0, 1], group=[2], nthread=1)
    trial = dict(params) | {"validate_parameters": True, "verbosity": 1, "nthread": 1}
    for by_feature in ("monotone_constraints", "interaction_constraints"):  # these are for the real features
        trial.pop(by_feature, None)
    with _catching_warnings, warnings.catch_warnings(record=True) as caught, xgboost.config_context(verbosity=1):
        warnings.simplefilter("always")
        try:
            xgboost.train(trial, data, 1)
        except xgboost.core.XGBoostError as error:
            raise InputError(f"XGBoost could not train with this recipe: {error}") from error
    match = re.search(r"Parameters: \{ (.*) \} are not used", " ".join(str(warning.message) for warning in caught))
    return match[1].replace('"', "'") if match else None
