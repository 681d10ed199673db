"""From a path, a folder or a glob to the files and Delta tables that it stands for."""

import functools
import glob
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nextpick.errors import InputError
from nextpick.io.files.formats import KINDS, AnyPath, choose_tables, is_hidden
from nextpick.io.files.lakes import DELTA, table_format, unreadable_table
from nextpick.io.files.partitions import Partitions, partitions_of


@dataclass(frozen=True)
class Found:
    """A file, or the folder of a Delta table."""

    path: Path
    partitions: Partitions = field(default_factory=dict)
    is_delta: bool = False


def find_tables(path: Path, quiet: bool = False) -> list[Found]:
    """What there is to read at `path`, in the order of the names. With `quiet`, no message counts what is skipped."""
    # Path.is_file and Path.is_dir raise on names that are too long.
    if os.path.isfile(path):  # noqa: PTH113
        root = path.parent
        files = [path]
    elif os.path.isdir(path):  # noqa: PTH112
        root = path
        files = _files_in(path)
    else:
        root = before_wildcards(path)
        files = _files_matching(path)
    format_of = functools.cache(table_format)
    lake_of = functools.cache(lambda folder: _enclosing_lake(folder, format_of))
    folders = {root, *(file.parent for file in files)}
    lakes = set(filter(None, map(lake_of, folders)))
    found = [_whole_delta_table(lake, format_of(lake), files, path) for lake in sorted(lakes)]
    plain = [file for file in files if lake_of(file.parent) is None]
    if files != [path]:
        plain = choose_tables(plain, path, quiet)
    for file in plain:
        found.append(Found(file, partitions_of(file.absolute(), root.absolute())))
    if not found:
        raise InputError(f"{path} holds no tables. nextpick reads {KINDS}.")
    return found


def before_wildcards(pattern: AnyPath) -> AnyPath:
    """The folders at the start of a glob `pattern` that are spelt out. A plain path stays whole."""
    names = itertools.takewhile(lambda name: not glob.has_magic(name), pattern.parts)
    return type(pattern)(*names)


def _files_in(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.rglob("*")) if file.is_file() and not is_hidden(file.relative_to(folder))]


def _files_matching(pattern: Path) -> list[Path]:
    names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 (may be absolute)
    matches = sorted(set(map(Path, names)) - {pattern})
    if not matches:
        raise InputError(f"There is no file {pattern}.")
    files = []
    for match in matches:
        # Only a pattern that spells out a hidden name, such as _old/*.csv, reaches it.
        hidden = [name for name in match.parts if is_hidden(Path(name))]
        spelt = [name for name in pattern.parts if is_hidden(Path(name))]
        if len(hidden) <= len(spelt):
            files += _files_in(match) if match.is_dir() else [match]
    return list(dict.fromkeys(files))


def _enclosing_lake(folder: Path, format_of: Callable[[Path], str | None]) -> Path | None:
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if format_of(each)), None)


def _whole_delta_table(lake: Path, format_name: str | None, files: list[Path], asked: Path) -> Found:
    """The table, if all of it was asked for. Which rows of some of its files still count, only its log can say."""
    if format_name != DELTA:
        raise unreadable_table(lake, str(format_name))
    data_files = {file.resolve() for file in _files_in(lake) if file.suffix == ".parquet"}
    if asked.is_file() or not data_files <= {file.resolve() for file in files}:
        raise InputError(
            f"{asked} is only a part of the Delta table {lake}, and may hold deleted rows. Name the table's folder."
        )
    return Found(lake, is_delta=True)
