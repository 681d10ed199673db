"""Run a fitted state's networks with ONNX Runtime, without PyTorch.

The graphs come from `export.py` and hold no weights. So a process needs one session of each, for all its models and
threads, and a state stays plain arrays.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.neural.histories import EDGE_FEATURES, Histories
from nextpick.neural.settings import AttentionSettings

GRAPHS = Path(__file__).parent / "graphs"
RANKER_PREFIX = "ranker."  # of the ranker's weights in a state
CANDIDATE_FEATURES = 2 + EDGE_FEATURES  # of `candidate_features`, beside the statistics


class Graph:
    """An exported network, which any number of threads may run at once.

    Args:
        path: Its ONNX file.
    """

    def __init__(self, path: Path) -> None:
        # ONNX Runtime reports its use to Microsoft, unless this is set before it starts.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        onnxruntime = require("onnxruntime", "neural-serving")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # shards and requests already run side by side
        options.enable_mem_pattern = False  # it would keep a plan for every shape of input that it meets
        self._session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
        self._input_names = [value.name for value in self._session.get_inputs()]

    def run(self, weights: Mapping[str, Array], **inputs: Array) -> Array:
        """The network's output.

        Args:
            weights: A state that holds its weights.
            inputs: The arguments of its module's `forward`.
        """
        for name in self._input_names:
            if name not in inputs:
                inputs[name] = weights[name]
        return self._session.run(["output"], inputs)[0]


@cache
def graph(name: str) -> Graph:
    """The package's graph called `name`, loaded on first use."""
    return Graph(GRAPHS / f"{name}.onnx")


def has_ranker(state: Mapping[str, Array]) -> bool:
    """Whether `state` holds a ranker. A log can have enough pairs for the towers and too few for that."""
    return f"{RANKER_PREFIX}out.weight" in state


def query_vectors(state: Mapping[str, Array], histories: Histories) -> Array:
    """[queries, width]: the unit vector that the query tower of `state` gives each of `histories`."""
    return graph("query").run(
        state,
        item_vectors=_item_rows(state["vectors"], histories.items),
        edges=histories.edges,
        rows=row_ids(histories.offsets).astype(np.int64),
        lengths=histories.lists.lengths,
    )


def all_cosines(queries: Array, items: Array) -> Array:
    """[queries, items], from the unit vectors `queries`, in rows, and `items`, in columns."""
    return graph("similarity").run({}, queries=queries, items=items)


def candidate_features(
    histories: Histories, candidates: Ragged, cosines: Array, statistics: Array, n_items: int
) -> Array:
    """[candidates, features]: what the ranker reads beside the vectors, in training and in serving.

    Args:
        histories: Each query's history.
        candidates: Each query's candidates.
        cosines: Each candidate's cosine with its query.
        statistics: Each candidate's sales statistics.
        n_items: A bound on the item codes.
    """
    columns = [4 * cosines[:, None], histories.candidate_edges(candidates, n_items), statistics]
    return np.concatenate(columns, axis=1)


def ranker_scores(
    state: Mapping[str, Array],
    histories: Histories,
    candidates: Ragged,
    cosines: Array,
    ranking: AttentionSettings,
    n_items: int,
) -> Array:
    """The ranker's score for each candidate.

    Args:
        state: The fitted state.
        histories: Each query's history.
        candidates: Each query's candidates.
        cosines: Each candidate's cosine with its query.
        ranking: The ranker's settings.
        n_items: A bound on the item codes.
    """
    statistics = _item_rows(state["statistics"], candidates.values)
    features = candidate_features(histories, candidates, cosines, statistics, n_items)
    no_padding = np.zeros((1, ranking.heads, ranking.attended), np.float32)
    scores = np.empty(len(cosines), np.float32)
    # One query at a time needs no padding, and its layers stay in the processor's cache.
    for row in np.flatnonzero(candidates.lengths).tolist():
        listed = slice(candidates.offsets[row], candidates.offsets[row + 1])
        start = histories.offsets[row]
        latest = slice(start, min(start + ranking.attended, histories.offsets[row + 1]))
        history_vectors = _item_rows(state["targets"], histories.items[latest])
        history = np.concatenate([history_vectors, histories.edges[latest]], axis=1)
        scores[listed] = graph("ranker").run(
            state,
            candidates=_item_rows(state["targets"], candidates.values[listed])[None],
            features=features[None, listed],
            history=history[None],
            padding=no_padding[:, :, : len(history)],
        )[0]
    return scores


def _item_rows(table: Array, items: Array) -> Array:
    """A table's last row is zeros, and stands for items that the fit never met."""
    return table.take(items, axis=0, mode="clip")
