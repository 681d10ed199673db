"""Options that name files, folders or URLs: what they are relative to, and how they keep a password out."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from nextpick.errors import InputError
from nextpick.options.base import PythonType

_URL = re.compile(r"\s*[\w+.-]+://")
_DATABASE_FILE = re.compile(r"((?:sqlite|duckdb)[\w+]*:///)(?![/~]|\w*:)([^?]+)(.*)")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORDS = (
    re.compile(r"(?s)(\A\s*[\w+.-]+://[^:/]*:)(.+)(?=@)"),
    re.compile(r"(?i)((?:[?&;]|%3B)\w*(?:password|passwd|pwd|secret|token)(?:=|%3D))([^&]+)"),
)


@dataclass(frozen=True)
class Location:
    """Marks an option whose texts are paths or URLs.

    Attributes:
        suffix: For an option that also takes names, as of recipes or modules: that of its files.
    """

    suffix: str | None = None

    def moved(self, text: str, folder: Path, move: Callable[[str], str]) -> str:
        """The `text`, with `move` applied to any path in it that is relative. As it stands, that is to the `folder`."""
        if database := _DATABASE_FILE.fullmatch(text):
            return database[1] + move(database[2]) + database[3]
        if is_url(text) or text.startswith("~") or Path(text).is_absolute():
            return text
        if self.suffix is None or text.endswith(self.suffix) or (folder / text).is_file():
            return move(text)
        is_module_there = self.suffix == ".py" and (folder / f"{text}.py").is_file()
        return move(f"{text}.py") if is_module_there else text


PATH = Location()
Table = Annotated[Any, PATH, PythonType("TableSource")]  # in Python, also a frame or a query
IdTable = Annotated[Any, PATH, PythonType("IdList")]  # in Python, also the ids themselves


def is_url(value: object) -> bool:
    """Whether a `value` is a text that starts like a URL."""
    return isinstance(value, str) and _URL.match(value) is not None


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """The `value`, with `change` applied to it if it is a text, and else to the texts in it."""
    if isinstance(value, Mapping):
        return {name: each_text(entry, change) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(entry, change) for entry in value]
    return change(value) if isinstance(value, str) else value


def each_password(text: str, change: Callable[[str], str]) -> str:
    """The `text`, with `change` applied to each password that it has, if it is a URL."""
    if not is_url(text):
        return text
    for pattern in _PASSWORDS:
        text = pattern.sub(lambda found: found[1] + change(found[2]), text)
    return text


def is_variable(text: str) -> bool:
    """Whether a `text` is one `${NAME}`, and nothing else."""
    return _VARIABLE.fullmatch(text) is not None


def expanded(text: str, where: str) -> str:
    """The `text` from `where`, with the environment's value for each `${NAME}`. A password is escaped for its URL."""

    def value_of(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise InputError(f"{where} needs the environment variable {found[1]}, which is not set.")
        return os.environ[found[1]]

    escaped = each_password(text, lambda password: quote(_VARIABLE.sub(value_of, password), safe=""))
    return _VARIABLE.sub(value_of, escaped)
