"""Load PyTorch with threads that share their cores."""

import os

from nextpick.errors import require

TORCH_BYTES = 400 * 10**6  # what it takes once it is loaded and has run


def load_torch() -> None:
    """Import PyTorch, or say which extra brings it.

    GNU OpenMP's threads spin for milliseconds while they wait for each other, which makes a fit several times slower
    when another signal is being fitted on the same cores. It reads how long to spin only once, as it loads.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    require("torch", "neural")
