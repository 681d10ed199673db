"""The layers, written once: over tensors that learn, and over the arrays that serve."""

from collections.abc import Sequence
from typing import Any, Protocol

Values = Any  # [rows, width], as a tensor or an array

CROSS_LAYERS = 2
_EDGE_WIDTH = 16
_DEEP_WIDTH = 48


class Net(Protocol):
    def dense(self, name: str, inputs: Values, width: int, gain: float = 1.0, bias: float = 0.0) -> Values:
        """inputs @ weight + bias. `gain` and `bias` only say how a new layer starts."""

    def relu(self, inputs: Values) -> Values: ...

    def concat(self, parts: Sequence[Values]) -> Values: ...


def cross(net: Net, name: str, first: Values, previous: Values) -> Values:
    """DCNv2's low-rank layer: x0 * (U V' x + b) + x."""
    width = first.shape[1]
    narrow = net.dense(f"{name}.down", previous, max(width // 4, 1))
    return first * net.dense(f"{name}.up", narrow, width, gain=0.1) + previous


def dcn(net: Net, name: str, inputs: Values, width: int) -> Values:
    """Cross layers beside a deep one."""
    crossed = inputs
    for layer in range(CROSS_LAYERS):
        crossed = cross(net, f"{name}.cross{layer}", inputs, crossed)
    deep = net.relu(net.dense(f"{name}.deep", inputs, _DEEP_WIDTH))
    return net.dense(f"{name}.out", net.concat([crossed, deep]), width, gain=0.3)


def history_weights(net: Net, edges: Values) -> Values:
    """(1/2)^relu(e) for each item of a history. e starts well above 0, where the ReLU lets it learn."""
    hidden = net.relu(net.dense("edge.hidden", edges, _EDGE_WIDTH))
    return 0.5 ** net.relu(net.dense("edge.out", hidden, 1, gain=0.1, bias=3.0))[:, 0]


def attention_inputs(net: Net, candidates: Values, history: Values, width: int) -> tuple[Values, Values, Values]:
    """Queries, keys and values."""
    return (
        net.dense("ranker.query", candidates, width, gain=2.0),
        net.dense("ranker.key", history, width),
        net.dense("ranker.value", history, width),
    )


def ranker_scores(net: Net, asked: Values, attended: Values, facts: Values) -> Values:
    return dcn(net, "ranker", net.concat([attended, asked * attended, facts]), 1)[:, 0]
