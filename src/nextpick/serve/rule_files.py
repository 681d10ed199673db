"""The files of a server's rules. Each is read apart, and one that has gone bad can only take items out of lists."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.errors import InputError, NextpickError
from nextpick.io.id_lists import read_ids
from nextpick.io.id_variants import find_affixed
from nextpick.io.keyed_tables import read_pairs, read_pins
from nextpick.options.lists import ListOptions
from nextpick.runtime.progress import logger

_TEXT_FILES = (".csv", ".tsv", ".txt", ".jsonl")
_BETWEEN_CELLS = re.compile(r'[,;|\t"]')


@dataclass(frozen=True)
class RuleFiles:
    """What the files hold, as it is spelt there. None is for a file that was not given.

    Attributes:
        allow: The ids of the only items that may be listed.
        deny: The ids of items that may not.
        exclude: Pairs of a user and an item that they must not get.
        pin: Items with their ranks and any users.
        problems: A sentence for each file that cannot be read. None names a customer, since /health shows them.
    """

    allow: pl.Series | None = None
    deny: pl.Series | None = None
    exclude: pl.DataFrame | None = None
    pin: pl.DataFrame | None = None
    problems: list[str] = field(default_factory=list)


def read_rule_files(options: ListOptions, data: Dataset, before: RuleFiles | None) -> RuleFiles:
    """The files that the `options` name, for a model of this `data`.

    For one that cannot be read, what was in use `before` stands, tightened by the ids that can be made out in it.
    With nothing before, its error is raised.
    """
    spec = data.schema.spec
    readers: dict[str, Callable[[Any], Any]] = {
        "allow": lambda source: read_ids(source, "item", spec),
        "deny": lambda source: read_ids(source, "item", spec),
        "exclude": lambda source: read_pairs(source, spec),
        "pin": lambda source: read_pins(source, spec),
    }
    files = RuleFiles()
    for rule, read in readers.items():
        if (source := getattr(options, rule)) is None:
            continue
        try:
            content = read(source)
            if before is not None and rule in ("deny", "exclude"):
                _check_names_an_item(content, getattr(before, rule), data)
        except Exception as error:  # whatever is wrong with one file, the others still count
            if before is None:
                raise
            content = _tightened(rule, getattr(before, rule), _cells(Path(source)), data)
            files.problems.append(_problem(rule, error))
        files = replace(files, **{rule: content})
    return files


def reason_of(error: Exception) -> str:
    """What may be shown of an `error` in loading a file."""
    return str(error) if isinstance(error, NextpickError) else type(error).__name__


def _check_names_an_item(content: pl.Series | pl.DataFrame, before: Any, data: Dataset) -> None:
    """Swapped columns, or names in place of ids, would lift the whole rule."""

    def any_known(rows: pl.Series | pl.DataFrame) -> bool:
        items = rows if isinstance(rows, pl.Series) else rows["item"]
        return bool((data.items.encode_loosely(items) != UNKNOWN).any() or find_affixed(items.unique(), data.items))

    if len(content) and any_known(before) and not any_known(content):
        raise InputError("It names no item of the model.")


def _problem(rule: str, error: Exception) -> str:
    problem = f"--{rule} cannot be read, so its earlier rows still hold."
    if rule in ("allow", "deny"):
        return f"{problem} {reason_of(error)}"
    logger.warning("--%s: %s", rule, reason_of(error))
    return f"{problem} The server's log says why."


def _tightened(rule: str, before: Any, cells: pl.DataFrame, data: Dataset) -> pl.Series | pl.DataFrame:
    """Any of the `cells` that is a known id counts, whatever its column."""
    if rule == "pin":
        return before
    items = _known(cells, data.items, "item")
    if rule == "allow":
        return before if items.is_empty() else before.filter(id_keys(before).is_in(id_keys(items["item"]).implode()))
    if rule == "deny":
        return pl.concat([id_keys(before), items["item"]]).unique(maintain_order=True)
    pairs = _known(cells, data.users, "user").join(items, on="line").drop("line")
    return pl.concat([pl.DataFrame([id_keys(column) for column in before]), pairs]).unique(maintain_order=True)


def _known(cells: pl.DataFrame, ids: Ids, name: str) -> pl.DataFrame:
    return cells.filter(ids.encode_loosely(cells["cell"]) != UNKNOWN).rename({"cell": name})


def _cells(path: Path) -> pl.DataFrame:
    """Those of a text file, by line, with no regard for its header or its quoting."""
    lines: list[str] = []
    if path.suffix.lower() in _TEXT_FILES:
        with suppress(OSError):
            lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    rows = [(at, cell) for at, line in enumerate(lines) for cell in _BETWEEN_CELLS.split(line)]
    return pl.DataFrame(rows, {"line": pl.Int64, "cell": pl.String}, orient="row")
