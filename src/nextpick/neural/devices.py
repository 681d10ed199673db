"""Where PyTorch computes, and the way there and back for arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from nextpick.kernels.arrays import Array
from nextpick.runtime.executor import thread_count
from nextpick.runtime.gpu import gpu_turn


@cache
def device() -> torch.device:
    """CUDA if it is present, and otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")


def to_tensor(array: Array) -> Tensor:
    """`array` on the device. On the CPU the two share their memory."""
    return torch.from_numpy(array).to(device())


def to_array(tensor: Tensor) -> Array:
    """`tensor` in main memory, without its gradient."""
    return tensor.detach().cpu().numpy()


@contextmanager
def using_device() -> Iterator[None]:
    """Give PyTorch its turn on the GPU and every core that nextpick may use. The caller's setting is restored."""
    before = torch.get_num_threads()
    torch.set_num_threads(thread_count())
    try:
        with gpu_turn(device().type == "cuda"):
            yield
    finally:
        torch.set_num_threads(before)
