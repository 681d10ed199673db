"""Compile kernels before they are called. Numba compiles one at a time in a process, so this starts several."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nextpick.errors import NextpickError
from nextpick.kernels.cache import is_kept
from nextpick.kernels.signatures import STAGES, Call, recorded_calls
from nextpick.runtime.executor import thread_count
from nextpick.runtime.memory import memory_limit

_MOST_PROCESSES = 8
_BYTES_PER_PROCESS = 10**9  # each takes a third of that


def compile_all() -> int:
    """Put every kernel in the cache, and return for how many sets of argument types."""
    calls = _calls("all")
    with _compilers("all", max(_affordable(), 1)) as compilers:
        errors = [compiler.communicate()[1] for compiler in compilers]
    for compiler, error in zip(compilers, errors, strict=True):
        if compiler.returncode:
            raise NextpickError(f"Compiling stopped with status {compiler.returncode}. {error[-1000:]}")
    if not all(is_kept(call.kernel) for call in calls):
        raise NextpickError("The kernels cannot be kept. Set NUMBA_CACHE_DIR to a folder that can be written.")
    return len(calls)


@contextmanager
def compiling_ahead(wanted: bool = True) -> Iterator[None]:
    """If this is a first fit, and that is `wanted`, the other cores compile what the block will need later."""
    is_first = wanted and not is_kept(_calls("fit")[0].kernel)
    with _compilers("fit", _affordable() - 1 if is_first else 0):
        yield


def _affordable() -> int:
    return min(thread_count(), memory_limit() // _BYTES_PER_PROCESS, _MOST_PROCESSES)


def _calls(purpose: str) -> list[Call]:
    """For a fit, the last that it needs come first, since it compiles from the other end itself."""
    by_stage = recorded_calls()
    if purpose == "fit":
        return [call for stage in STAGES[:2] for call in reversed(by_stage[stage])]
    return [call for stage in STAGES for call in by_stage[stage]]


@contextmanager
def _compilers(purpose: str, count: int) -> Iterator[list[subprocess.Popen[str]]]:
    """So many processes, which end with the block."""
    commands = [[sys.executable, "-m", __name__, purpose, str(share), str(count)] for share in range(count)]
    errors = subprocess.PIPE if purpose == "all" else subprocess.DEVNULL
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    compilers = [subprocess.Popen(command, stderr=errors, text=True, **quiet) for command in commands]  # type: ignore[call-overload]
    try:
        yield compilers
    finally:
        for compiler in compilers:
            compiler.kill()  # an entry gets into the cache by a rename, so none is left half written
            compiler.wait()


def _compile_share(purpose: str, share: int, shares: int) -> None:
    """All forms of one kernel go to one process, since they share the helpers that it compiles."""
    parent = os.getppid()
    calls = _calls(purpose)
    names = list(dict.fromkeys(call.name for call in calls))[share::shares]
    for call in calls:
        if call.name in names and os.getppid() == parent:
            call.compile()


if __name__ == "__main__":
    _compile_share(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
