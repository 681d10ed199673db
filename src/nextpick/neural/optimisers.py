"""How the networks learn: their layers by Adam, and their embedding tables by Adagrad."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

ADAM_BETAS = (0.9, 0.99)


class Optimisers:
    """The two optimisers of one network.

    Args:
        layers: The dense parameters.
        learning_rate: Adam's first rate.
        tables: Each sparse table, with how far its vectors move in their first step.
    """

    def __init__(self, layers: Iterable[Tensor], learning_rate: float, tables: Mapping[nn.Embedding, float]) -> None:
        # Adagrad first moves every coordinate by its rate.
        groups = [{"params": [table.weight], "lr": step / table.embedding_dim**0.5} for table, step in tables.items()]
        self._adam = torch.optim.Adam(layers, learning_rate, ADAM_BETAS, fused=True)
        self._adagrad = torch.optim.Adagrad(groups, eps=1e-7)
        self._first_rates = [group["lr"] for group in self._groups]

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return [*self._adam.param_groups, *self._adagrad.param_groups]

    def state_dicts(self) -> list[dict[str, Any]]:
        """Their running averages, for `load_state_dicts`."""
        return [self._adam.state_dict(), self._adagrad.state_dict()]

    def load_state_dicts(self, states: list[dict[str, Any]]) -> None:
        """Go on from the `states` of optimisers of the same network."""
        self._adam.load_state_dict(states[0])
        self._adagrad.load_state_dict(states[1])

    def scale_rates(self, layers: float, tables: float = 1.0) -> None:
        """Set the learning rates of the `layers` and of the `tables` to these multiples of their first values."""
        for group, rate in zip(self._groups, self._first_rates, strict=True):
            group["lr"] = rate * (layers if group is self._groups[0] else tables)

    def step(self, loss: Tensor) -> None:
        """Move all parameters against the gradient of the `loss`."""
        loss.backward()
        # PyTorch warns unless told whether to check the sparse tensors that its own Adagrad makes.
        with torch.sparse.check_sparse_tensor_invariants(enable=False):
            for optimiser in (self._adam, self._adagrad):
                optimiser.step()
                optimiser.zero_grad()
