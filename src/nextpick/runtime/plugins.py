"""Users' own parts, which register their kinds as their modules are imported.

Only the user names a module: by `--plugin`, or by installing a package with entry points. A model names kinds alone.
"""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from nextpick.errors import InputError

ENTRY_POINT_GROUP = "nextpick.plugins"

PluginNames = str | Path | Iterable[str | Path] | None


class Plugin(NamedTuple):
    """A module, and the folder in which to look for it if it is not installed."""

    module: str
    folder: str


_imported: list[Plugin] = []  # for the whole process, as its modules are


def import_plugins(names: PluginNames) -> None:
    """Import one or several `names`: that of a module, installed or in the current folder, or a `.py` file's path."""
    if isinstance(names, str | Path):
        names = [names]
    for name in names or ():
        if str(name).endswith(".py"):
            _import_file(Path(name).expanduser().resolve())
        else:
            import_plugin(Plugin(str(name), str(Path.cwd())))


def import_plugin(plugin: Plugin) -> ModuleType:
    """Import the `plugin`, and note it for this process's workers."""
    if not all(part.isidentifier() for part in plugin.module.split(".")):
        raise InputError(
            f"The plug-in {plugin.module!r} is no module's name. Write it as `import` would, or as FILE.py."
        )
    if plugin.folder not in sys.path:
        sys.path.append(plugin.folder)  # last, so that no file there can stand in for a library
    try:
        module = import_module(plugin.module)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"Cannot import the plug-in {plugin.module!r}: {error}") from None
    if plugin not in _imported:
        _imported.append(plugin)
    return module


def imported_plugins() -> tuple[Plugin, ...]:
    """What a worker's process must import, to know the kinds that this one knows."""
    return tuple(_imported)


def installed_kinds() -> set[str]:
    """The kinds that installed packages offer."""
    return entry_points(group=ENTRY_POINT_GROUP).names


def import_kind(kind: str) -> None:
    """Import the installed packages' modules whose entry points have the name `kind`."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=kind):
        try:
            entry_point.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"Cannot import {entry_point.value}, which offers the kind {kind!r}: {error}") from None


def _import_file(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"Cannot import the plug-in {file}: there is no such file.")
    module = import_plugin(Plugin(file.stem, str(file.parent)))
    if Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise InputError(f"The plug-in {file} has the name of another module. Rename it.")
