"""Write the ONNX graphs that `serving.py` runs: `python -m nextpick.neural.export`, or `make graphs`.

A graph takes its weights as inputs and fixes none of a recipe's widths, so one file serves every model.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.neural.histories import EDGE_FEATURES
from nextpick.neural.modules import AttentionRanker, QueryTower, Similarity, stored_weights
from nextpick.neural.sequence.modules import Block
from nextpick.neural.sequence.steps import MARKS
from nextpick.neural.serving import GRAPHS, RANKER_PREFIX

_OPSET = 18


class Example(NamedTuple):
    """A network, and a call of it to trace."""

    module: nn.Module
    inputs: dict[str, Tensor]  # by the names of the arguments of its `forward`
    prefix: str = ""  # of its weights' names in a state


class _WeightsAsInputs(nn.Module):
    """Calls an example's module with weights that come after its inputs, in the layout of a state."""

    def __init__(self, example: Example) -> None:
        super().__init__()
        self.example = example  # in a tuple, so that its parameters do not become this module's

    def forward(self, tensors: list[Tensor]) -> Tensor:
        module = self.example.module
        count = len(self.example.inputs)
        inputs = dict(zip(self.example.inputs, tensors[:count], strict=True))
        weights = {}
        for (name, _), weight in zip(module.named_parameters(), tensors[count:], strict=True):
            weights[name] = weight.t()
        return torch.func.functional_call(module, weights, kwargs=inputs)


def examples() -> dict[str, Example]:
    """What to export, by the name of its graph. No size is 0 or 1, which tracing would take for a constant."""
    random = np.random.default_rng(0)
    width = 12
    query_inputs = {
        "item_vectors": torch.ones(5, width),
        "edges": torch.ones(5, EDGE_FEATURES),
        "rows": torch.tensor([0, 0, 1, 2, 2]),
        "lengths": torch.tensor([2, 1, 2]),
    }
    similarity_inputs = {"queries": torch.ones(3, width), "items": torch.ones(width, 5)}
    ranker_inputs = {
        "candidates": torch.ones(3, 7, width),
        "features": torch.ones(3, 7, 19),
        "history": torch.ones(3, 5, width + EDGE_FEATURES),
        "padding": torch.zeros(3, 2, 5),
    }
    block_inputs = {"steps": torch.ones(3, 5, width), "marks": torch.ones(3, 5, MARKS), "distances": torch.ones(5, 5)}
    return {
        "block": Example(Block(width, random), block_inputs),
        "query": Example(QueryTower(width, random), query_inputs),
        "similarity": Example(Similarity(), similarity_inputs),
        "ranker": Example(AttentionRanker(width, 8, 19, random), ranker_inputs, RANKER_PREFIX),
    }


def export(example: Example, path: Path) -> None:
    """Trace `example`, and write its graph to `path`."""
    tensors = dict(example.inputs)
    for name, weight in stored_weights(example.module, example.prefix).items():
        tensors[name] = torch.from_numpy(weight)
    free_sizes = [_free_sizes(tensor) for tensor in tensors.values()]
    program = torch.onnx.export(
        _WeightsAsInputs(example).eval(),
        (list(tensors.values()),),
        input_names=list(tensors),
        output_names=["output"],
        dynamic_shapes=(free_sizes,),
        opset_version=_OPSET,
        verbose=False,
    )
    model = program.model_proto
    model.graph.ClearField("value_info")  # some of these inner shapes are wrong, and the runtime infers them anyway
    _drop_metadata(model.graph)
    path.write_bytes(model.SerializeToString())


def _free_sizes(tensor: Tensor) -> dict[int, Any]:
    """A size of 1 is that of a layer with one output, and stays fixed."""
    return {axis: torch.export.Dim.AUTO for axis, size in enumerate(tensor.shape) if size > 1}


def _drop_metadata(graph: Any) -> None:
    """The exporter's notes hold stack traces, with the paths of the machine that it ran on."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")


def main() -> None:
    """Write every graph into the package."""
    for name, example in examples().items():
        export(example, GRAPHS / f"{name}.onnx")


if __name__ == "__main__":
    main()
