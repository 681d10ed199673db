"""One fit at a time on a GPU, since each library takes as much of its memory as it can."""

import getpass
import os
import tempfile
import zlib
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock


def gpu_turn(wanted: bool) -> AbstractContextManager[object]:
    """If it is `wanted`, wait until no other thread or process of this user is fitting on the visible GPUs."""
    if not wanted:
        return nullcontext()
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    devices = zlib.crc32(os.environ.get("CUDA_VISIBLE_DEVICES", "").encode())
    return FileLock(Path(tempfile.gettempdir()) / f"nextpick-gpu-{user}-{devices:08x}.lock", is_singleton=True)
