"""CatBoost, the default: its symmetric trees predict several times faster than the others'."""

import inspect
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field
from pydantic_core import from_json

from nextpick.data.queries import Candidates
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array
from nextpick.rankers.boosted import Boosted, patience
from nextpick.rankers.learner import TrainingRows
from nextpick.rankers.params import NO_CATEGORIES, NO_FILES, Vocabulary, reasons_by_name
from nextpick.rankers.symmetric import SymmetricTrees
from nextpick.rankers.trees import Trees
from nextpick.runtime.executor import thread_count
from nextpick.runtime.scratch_files import scratch_file
from nextpick.runtime.stored_files import read_bytes

_FIXED = {"grow_policy": "SymmetricTree", "nan_mode": "Min"}  # what SymmetricTrees reads
_ONLY_SYMMETRIC = "nextpick predicts with symmetric trees in which a missing value is the lowest"
_LOGGING = ("logging_level", "verbose", "verbose_eval", "silent")
_REFUSALS = {
    _ONLY_SYMMETRIC: "max_leaves min_data_in_leaf per_float_feature_quantization",
    NO_CATEGORIES: (
        "cat_features text_features embedding_features one_hot_max_size simple_ctr combinations_ctr per_feature_ctr "
        "ctr_description ctr_target_border_count ctr_leaf_count_limit ctr_history_unit max_ctr_complexity "
        "store_all_simple_ctr final_ctr_computation_mode counter_calc_method model_size_reg gpu_cat_features_storage "
        "tokenizers dictionaries feature_calcers text_processing"
    ),
    NO_FILES: "save_snapshot snapshot_file snapshot_interval callback",
    "a candidate is either true or not": "classes_count class_names target_border",
}


@dataclass(frozen=True)
class Booster:
    """A CatBoost model as its file holds it. Scoring needs only its trees, and so does not import the library.

    Attributes:
        file: The content of a .cbm file. It is saved as it is, since CatBoost never writes the same bytes twice.
        trees: Those in it.
    """

    file: bytes
    trees: SymmetricTrees

    @classmethod
    def of(cls, fitted: Any) -> "Booster":
        """From the library's `fitted` object."""
        trees = SymmetricTrees.from_catboost(from_json(_exported(fitted, "json")))
        return cls(_exported(fitted, "cbm"), trees)

    def opened(self) -> Any:
        """The library's own object."""
        from catboost import CatBoost

        return CatBoost().load_model(blob=self.file)


def _exported(fitted: Any, file_format: str) -> bytes:
    with scratch_file() as file:
        fitted.save_model(str(file), format=file_format)
        return file.read_bytes()


class CatBoostTrees(Trees):
    """A fitted CatBoost model, which predicts through `SymmetricTrees`."""

    kind = "catboost"

    model: Booster

    def _predict(self, candidates: Candidates) -> Array:
        return self.model.trees.predict(candidates.features, candidates.positions(self.names))

    def _gains(self) -> Array:
        return self.model.opened().get_feature_importance(type="PredictionValuesChange")

    def _attribute(self, features: Array) -> Array:
        return self.model.trees.attribute(features.T, self._node_steps).T

    @cached_property
    def _node_steps(self) -> Array:
        return self.model.trees.node_steps()

    def _save(self, stem: Path) -> None:
        Path(f"{stem}.cbm").write_bytes(self.model.file)
        for name, array in self.model.trees._asdict().items():
            np.save(f"{stem}-{name}.npy", array)

    @staticmethod
    def _load(stem: Path) -> Booster:
        trees = SymmetricTrees(*(np.load(f"{stem}-{name}.npy") for name in SymmetricTrees._fields))
        return Booster(read_bytes(Path(f"{stem}.cbm")), trees)


class CatBoostRanker(Boosted):
    """Symmetric trees, in which all nodes of a level share one split."""

    kind: str = "catboost"
    gpu: Literal["never", "if-present"] = Field(
        default="never",
        description="Whether to train on a GPU. It sums in no fixed order, so fits do not repeat exactly.",
    )

    def _vocabulary(self) -> Vocabulary:
        return _vocabulary()

    def _check_values(self) -> None:
        for name, value in _FIXED.items():
            if self.params.get(name, value) != value:
                raise _vocabulary().refusal(name, _ONLY_SYMMETRIC)

    def _grow(
        self, train: TrainingRows, valid: TrainingRows | None, names: tuple[str, ...], rounds: int, seed: int
    ) -> Trees:
        from catboost import CatBoost, CatBoostError, Pool

        listwise = self.loss == "ranking"
        params = self._library_params(rounds, seed, can_stop=valid is not None)

        def pool(rows: TrainingRows) -> Pool:
            groups = np.repeat(np.arange(len(rows.group_sizes)), rows.group_sizes) if listwise else None
            return Pool(
                rows.features,
                rows.label,
                baseline=rows.offset[:, None],
                group_id=groups,
                weight=rows.weight,
                thread_count=params["thread_count"],
            )

        try:
            model = CatBoost(params)
            model.fit(pool(train), eval_set=None if valid is None else pool(valid))
        except CatBoostError as error:
            raise InputError(f"CatBoost could not train with this recipe: {error}") from error
        return CatBoostTrees(Booster.of(model), names, model.tree_count_, listwise)

    def _uses_gpu(self) -> bool:
        if "task_type" in self.params:
            return super()._uses_gpu()
        return self.gpu == "if-present" and _has_gpu()

    def _library_params(self, rounds: int, seed: int, can_stop: bool) -> dict[str, Any]:
        """Our choices, less those that CatBoost would refuse beside the user's."""
        given = self.params
        listwise = self.loss == "ranking"
        params: dict[str, Any] = {
            "loss_function": "QuerySoftMax" if listwise else "Logloss",
            "iterations": rounds,
            "learning_rate": self.learning_rate,
            "depth": self.depth,
            "l2_leaf_reg": self.l2,
            "border_count": self.bins,
            "boosting_type": "Plain",
            "bootstrap_type": "MVS",  # it keeps the rows with large gradients
            "random_strength": 0,
            "leaf_estimation_method": "Newton",
            "leaf_estimation_iterations": 1,
            "random_seed": seed,
            "thread_count": thread_count(),
            "allow_writing_files": False,
            **_FIXED,
        }
        on_gpu = self._uses_gpu()
        if on_gpu:
            params["task_type"] = "GPU"
        else:
            params["rsm"] = self.column_share  # on a GPU, it is for pairwise losses
        if listwise or on_gpu:
            params["bootstrap_type"] = "Bernoulli"
        if "bagging_temperature" in given:
            params["bootstrap_type"] = "Bayesian"
        if (params | given)["bootstrap_type"] not in ("Bayesian", "No"):
            params["subsample"] = self.row_share
        if given.keys().isdisjoint(_LOGGING):
            params["logging_level"] = "Silent"
        params["od_type"] = "IncToDec" if "od_pval" in given else "Iter"
        params["od_wait"] = patience(rounds)
        params |= given
        if not can_stop:
            for name in ("od_type", "od_wait", "od_pval", "use_best_model"):
                params.pop(name, None)
        return params


@cache
def _vocabulary() -> Vocabulary:
    import catboost

    main_names = {"verbose_eval": "verbose_eval"}
    for estimator in (catboost.CatBoostClassifier, catboost.CatBoostRanker):
        for name in inspect.signature(estimator).parameters:
            renamed = {name: 1}
            catboost.core._process_synonyms_groups(renamed)
            main_names[name] = next(iter(renamed))
    return Vocabulary(
        "CatBoost",
        main_names=main_names | {"objective": "loss_function"},
        refused=reasons_by_name(_REFUSALS),
        fields={"iterations": "rounds", "border_count": "bins"},
        threads="thread_count",
    )


@cache
def _has_gpu() -> bool:
    """Without a driver CatBoost prints an error when it is asked, so the driver's own tool is looked for first."""
    from catboost.utils import get_gpu_device_count

    return shutil.which("nvidia-smi") is not None and get_gpu_device_count() > 0
