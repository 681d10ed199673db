"""Compiled kernels on disk, each under a digest of all that went into it.

Numba's own cache watches only the file that a kernel is in. It keeps old code when a helper or a constant changes in
another file, and it fails on import where no folder can be written. Numba has no public way to give it another, so this
one is only ever a short cut: whatever goes wrong in it, the kernel is compiled anew.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

from nextpick.kernels.digests import kernel_digest


class KernelCache:
    """Reads from any of Numba's usual folders, also a read-only one, and writes to the first that allows it."""

    cache_path = None  # Numba's statistics show it

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The kernel as it was compiled for the argument types in `signature` and Numba's target `context`, or None."""
        for folder in self._folders:
            with suppress(Exception):
                compiled = folder.load_overload(signature, context)
                if compiled is not None:
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep what was just `compiled` for a `signature`, if there is anywhere to keep it."""
        for folder in self._folders:
            with suppress(Exception):
                folder.save_overload(signature, compiled)
                return

    @property
    def is_empty(self) -> bool:
        """Whether no folder has the kernel as it is now, for any types."""
        return not any(folder.has_entries for folder in self._folders)

    @cached_property
    def _folders(self) -> list[Any]:
        """Found at the first call, since a kernel may use names that are defined below it."""
        with suppress(Exception):
            from nextpick.kernels.cache_folders import folders_of

            return folders_of(self._kernel.py_func, kernel_digest(self._kernel))
        return []


def give_cache(kernel: Any) -> None:
    """Put a `KernelCache` in place of the `kernel`'s empty one, if this Numba asks of that what ours can do."""
    empty = getattr(kernel, "_cache", None)
    if hasattr(empty, "load_overload") and hasattr(empty, "save_overload"):
        kernel._cache = KernelCache(kernel)


def is_kept(kernel: Any) -> bool:
    """Whether the `kernel`, as it is now, is on disk for any types."""
    return not KernelCache(kernel).is_empty
