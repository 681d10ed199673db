"""Run a fitted transformer with ONNX Runtime, without PyTorch."""

from collections.abc import Mapping

import numpy as np

from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, slices
from nextpick.kernels.vectors import pooled
from nextpick.neural.sequence.settings import SequenceNetwork
from nextpick.neural.sequence.steps import Steps, distances
from nextpick.neural.serving import graph

_WINDOWS = 64  # in one call


def block_prefix(layer: int) -> str:
    """What starts the names of the weights of this `layer` in a state."""
    return f"block{layer}."


def next_step_vectors(state: Mapping[str, Array], settings: SequenceNetwork, history: Log, schema: Schema) -> Array:
    """[rows, width]: a unit vector for what follows each row of a `history`, or zeros for an empty row.

    The `state` was fitted with these `settings`, on a log with this `schema`.
    """
    steps = Steps.of(history, schema)
    ends = steps.row_offsets[1:]
    lengths = np.minimum(np.diff(steps.row_offsets), settings.history)
    by_length = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]  # which keeps the padding short
    layers = [_weights_of(state, block_prefix(layer)) for layer in range(settings.layers)]
    result = np.zeros((history.rows, settings.width), np.float32)
    for part in slices(len(by_length), _WINDOWS):
        rows = by_length[part]
        windows = steps.windows(ends[rows] - lengths[rows], ends[rows])
        events = windows.events
        vectors = np.zeros((*windows.filled.shape, settings.width), np.float32)
        vectors[windows.filled] = pooled(events._replace(items=history.item[events.items]), state["vectors"])
        for weights in layers:
            vectors = graph("block").run(
                weights, steps=vectors, marks=windows.marks, distances=distances(vectors.shape[1])
            )
        result[rows] = vectors[np.arange(len(rows)), lengths[rows] - 1]
    return result


def _weights_of(state: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)}
