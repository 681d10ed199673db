"""How much memory there is, and handing it back."""

import ctypes
import platform


def release_memory() -> None:
    """glibc keeps what each thread frees for that thread, which would add up the peaks of successive stages."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
