"""LightGBM, from the extra of that name."""

from functools import cache
from pathlib import Path
from typing import Any

from nextpick.data.queries import Candidates
from nextpick.errors import InputError, require
from nextpick.kernels.arrays import Array
from nextpick.rankers.boosted import Boosted, patience
from nextpick.rankers.learner import TrainingRows
from nextpick.rankers.params import NO_CATEGORIES, NO_FILES, Vocabulary, reasons_by_name, whole_number
from nextpick.rankers.trees import Trees
from nextpick.runtime.executor import thread_count
from nextpick.runtime.stored_files import read_bytes

_REFUSALS = {
    NO_FILES: (
        "config task data valid header label_column weight_column group_column ignore_column two_round save_binary "
        "precise_float_parser parser_config_file input_model output_model output_result snapshot_freq convert_model "
        "convert_model_language saved_feature_importance_type refit_decay_rate is_provide_training_metric metric_freq"
    ),
    NO_CATEGORIES: "categorical_feature cat_l2 cat_smooth max_cat_threshold max_cat_to_onehot min_data_per_group",
    "nextpick predicts with all the trees that it keeps": (
        "start_iteration_predict num_iteration_predict predict_raw_score predict_leaf_index predict_contrib "
        "predict_disable_shape_check pred_early_stop pred_early_stop_freq pred_early_stop_margin"
    ),
    "a ranker is trained on one machine": (
        "tree_learner num_machines machines machine_list_filename local_listen_port time_out pre_partition top_k"
    ),
    "a candidate is either true or not": "num_class multi_error_top_k auc_mu_weights",
    "each row starts from a score that undoes the sampling of negatives": "boost_from_average",
}


class LightGBMTrees(Trees):
    """A fitted LightGBM booster."""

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
    """Leaf-wise trees, with as many leaves as half a full tree of `depth` has."""

    kind: str = "lightgbm"

    def check(self) -> None:
        """Needs the extra `lightgbm`."""
        require("lightgbm", "lightgbm")

    def _vocabulary(self) -> Vocabulary:
        return _vocabulary()

    def _check_values(self) -> None:
        if _is_on(self.params.get("linear_tree")):
            raise _vocabulary().refusal("linear_tree", "such trees cannot explain their scores")

    def _grow(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        lightgbm = require("lightgbm", "lightgbm")
        listwise = self.loss == "ranking"

        def dataset(rows: TrainingRows, reference: Any = None) -> Any:
            return lightgbm.Dataset(
                rows.features,
                rows.label,
                group=rows.group_sizes if listwise else None,
                init_score=rows.offset,
                weight=rows.weight,
                reference=reference,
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
            "bagging_freq": 0 if self._samples_by_gradient() else 1,
            "max_bin": self.bins,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": not _is_on(self.params.get("force_row_wise")),
            "num_threads": thread_count(),
            "verbosity": -1,
            **self.params,
        }
        # The library would stop on these by itself, and fail when there is nothing to stop on.
        wait = whole_number("early_stopping_round", params.pop("early_stopping_round", patience(rounds)), least=0)
        min_delta = params.pop("early_stopping_min_delta", 0.0)
        data = dataset(train)
        stopping = {}
        if valid is not None and wait:
            first_only = _is_on(params.get("first_metric_only"))
            stop = lightgbm.early_stopping(wait, first_only, verbose=False, min_delta=min_delta)
            stopping = {"valid_sets": [dataset(valid, data)], "callbacks": [stop]}
        try:
            model = lightgbm.train(params, data, rounds, **stopping)
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise InputError(f"LightGBM could not train with this recipe: {error}") from error
        return LightGBMTrees(model, names, model.best_iteration or rounds, listwise)

    def _samples_by_gradient(self) -> bool:
        """GOSS takes the place of bagging."""
        return "goss" in (self.params.get("boosting"), self.params.get("data_sample_strategy"))


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "+", "1")


@cache
def _vocabulary() -> Vocabulary:
    aliases = require("lightgbm", "lightgbm").basic._ConfigAliases._get_all_param_aliases()
    return Vocabulary(
        "LightGBM",
        main_names={name: main for main, names in aliases.items() for name in names},
        refused=reasons_by_name(_REFUSALS),
        fields={"num_iterations": "rounds", "max_bin": "bins"},
        threads="num_threads",
    )
