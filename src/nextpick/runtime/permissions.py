"""Customers' data is for a file's owner and group, and closed to everyone else."""

import os
import stat
from pathlib import Path

from nextpick.runtime.progress import logger

# The umask narrows these further.
FILE_MODE = 0o660
FOLDER_MODE = 0o770


def close_to_others(path: Path) -> None:
    """Take away what others may do with the file or folder at `path`, or warn if that is not ours to change."""
    if os.name == "nt":  # access there is inherited from the folder above, and has no such bits
        return
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO:
            path.chmod(mode & ~stat.S_IRWXO)
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.warning("%s holds customers' data, and cannot be closed to other users: %s.", path, error.strerror)


def close_tree_to_others(folder: Path) -> None:
    """`close_to_others` for a folder and all that it holds. What a link in it points to is left alone."""
    close_to_others(folder)
    for entry in folder.rglob("*"):
        if not entry.is_symlink():
            close_to_others(entry)
