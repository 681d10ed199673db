"""The record of the users who asked to be forgotten. It lies in a model's folder, and outlasts the models there."""

import re
from pathlib import Path

from nextpick.errors import ModelError
from nextpick.model import store

ERASED_FILE = "erased.txt"
_DIGEST = re.compile(r"[0-9a-f]{24}")


def read_erased(path: str | Path) -> frozenset[str]:
    """The digests of the users who are erased in the model's folder at `path`."""
    file = store.local_folder(path) / ERASED_FILE
    try:
        digests = file.read_text(encoding="ascii", errors="replace").split()
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()
    except OSError as error:
        raise ModelError(f"Cannot read {file}, the record of erased users: {error.strerror or error}.") from error
    if not all(map(_DIGEST.fullmatch, digests)):
        raise ModelError(f"{file}, the record of erased users, is damaged. Restore it from a copy.")
    return frozenset(digests)


def write_erased(path: str | Path, digests: frozenset[str]) -> None:
    """Replace the record of erased users at `path` with these `digests`, in one rename."""
    with store.writing(path) as folder:
        if digests != read_erased(folder):
            store.replace_file(folder, folder / ERASED_FILE, "".join(f"{digest}\n" for digest in sorted(digests)))
