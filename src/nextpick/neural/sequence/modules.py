"""The transformer's blocks. `export.py` turns one into an ONNX graph: run it after changing them."""

import numpy as np
import torch
from torch import Tensor, nn

from nextpick.neural.modules import Dense, TwoLayers, unit_length
from nextpick.neural.sequence.settings import HEADS
from nextpick.neural.sequence.steps import MARKS

_HIDDEN = -1e4  # added to the attention logit of a later step


class Block(nn.Module):
    """Causal attention and then a perceptron, each added to the steps' vectors, whose lengths are about 1.

    It has no table of positions: each head learns how fast its attention fades with distance.

    Args:
        width: That of a step's vector.
        random: Draws the first weights.
    """

    def __init__(self, width: int, random: np.random.Generator) -> None:
        super().__init__()
        self.marks = Dense(MARKS, width, random)
        self.query = Dense(width, width, random, gain=0.5)
        self.key = Dense(width, width, random, gain=0.5)
        self.value = Dense(width, width, random, gain=0.1)
        self.own_share = Dense(width, 1, random, gain=0.1)
        self.fading = nn.Parameter(torch.linspace(0.5, 1.5, HEADS))
        self.perceptron = TwoLayers(Dense(width, 2 * width, random), Dense(2 * width, width, random, gain=0.1))

    def forward(self, steps: Tensor, marks: Tensor, distances: Tensor) -> Tensor:
        """New vectors for the `steps`, which are [windows, length, width], from their `marks` and `distances`."""
        root_width = (steps.new_ones(steps.shape[-1]).sum()).sqrt()  # a tensor, so that a graph fixes no width
        described = unit_length(steps) * root_width + self.marks(marks)
        logits = _by_head(self.query(described)) @ _by_head(self.key(described)).transpose(2, 3) / root_width
        bias = _HIDDEN * (distances < 0) - self.fading[:, None, None] * distances.abs().log1p()
        # The values start as the steps themselves, so that an untrained block already averages the history.
        values = _by_head(steps + self.value(described) / root_width)
        attended = ((logits + bias).softmax(dim=-1) @ values).transpose(1, 2).flatten(2)
        steps = steps * self.own_share(described).sigmoid() + attended
        described = unit_length(steps) * root_width + self.marks(marks)
        return unit_length(steps + self.perceptron(described) / root_width)


def _by_head(vectors: Tensor) -> Tensor:
    return vectors.unflatten(2, (HEADS, -1)).transpose(1, 2)
