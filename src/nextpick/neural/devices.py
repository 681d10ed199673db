"""Weights that learn. They draw from the generator that they are given, never from PyTorch's global one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

from nextpick.kernels.arrays import Array

_MOMENTUM, _MEMORY = 0.9, 0.99


@cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tensor(array: Array) -> Tensor:
    return torch.from_numpy(array).to(device())


def array_of(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums round differently with each number of threads. Both settings are the calling thread's own."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated sigmoids make gradients so small that the processor crawls
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


class Layers:
    """Dense layers, made on first use and trained by Adam."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.weights: dict[str, Tensor] = {}
        self._moments: dict[str, tuple[Tensor, Tensor]] = {}
        self._steps = 0

    def add(self, name: str, start: Array) -> Tensor:
        weight = self.weights[name] = tensor(start.astype(np.float32)).requires_grad_()
        self._moments[name] = torch.zeros_like(weight), torch.zeros_like(weight)
        return weight

    def dense(self, name: str, inputs: Tensor, width: int, gain: float = 1.0, bias: float = 0.0) -> Tensor:
        if f"{name}.weight" not in self.weights:
            depth = inputs.shape[1]
            self.add(f"{name}.weight", self.random.normal(0, gain / max(depth, 1) ** 0.5, (depth, width)))
            self.add(f"{name}.bias", np.full(width, bias))
        return torch.addmm(self.weights[f"{name}.bias"], inputs, self.weights[f"{name}.weight"])

    def relu(self, inputs: Tensor) -> Tensor:
        return inputs.relu()

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), dim=1)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._steps += 1
        rate *= (1 - _MEMORY**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for name, weight in self.weights.items():
            if weight.grad is not None:
                mean, square = self._moments[name]
                mean.lerp_(weight.grad, 1 - _MOMENTUM)
                square.lerp_(weight.grad.square(), 1 - _MEMORY)
                weight.addcdiv_(mean, square.sqrt().add_(1e-8), value=-rate)
                weight.grad = None

    def arrays(self) -> dict[str, Array]:
        return {name: array_of(weight) for name, weight in self.weights.items()}


class Table:
    """Embeddings trained by Adagrad with one rate a row, so that a step costs only the rows that it used."""

    def __init__(self, start: Array) -> None:
        self.values = tensor(start.astype(np.float32))
        self._squares = torch.zeros(len(start), device=device())

    def rows(self, distinct: Array) -> Tensor:
        self._index = tensor(distinct).long()
        self._used = self.values.index_select(0, self._index).requires_grad_()
        return self._used

    @torch.no_grad()
    def step(self, rate: float) -> None:
        slope = self._used.grad
        assert slope is not None
        squares = self._squares[self._index] + torch.linalg.vector_norm(slope, dim=1).square()
        self._squares[self._index] = squares
        self.values.index_copy_(
            0, self._index, self._used.addcmul(slope, (squares + 1e-12).rsqrt()[:, None], value=-rate)
        )
