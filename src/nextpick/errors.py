"""The errors that users are meant to read. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class NextpickError(Exception):
    """A problem that the user can fix. The message names the cause."""


class InputError(NextpickError, ValueError):
    """A file, table, option or recipe that cannot be used as given."""


class Refused(InputError):
    """A file that fails some checks. `checks` has their names, by which `--accept` lifts each."""

    def __init__(self, message: str, checks: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.checks = checks


class ModelError(NextpickError):
    """A model folder that cannot be read or written."""


class MissingModel(ModelError):
    """There is no model in the folder that was named."""


class OutdatedModel(ModelError):
    """A model whose parts have changed since it was trained. `nextpick migrate` mends it."""


class JournalError(NextpickError):
    """A journal that cannot be read or written."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional `module`, or say that the `extra` brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NextpickError(
            f"This needs {module}, which is not installed. In nextpick's source folder, run: pip install '.[{extra}]'"
        ) from error
