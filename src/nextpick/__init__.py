"""From an event log to what each customer will want next."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextpick.errors import InputError, MissingModel, ModelError, NextpickError, OutdatedModel, Refused
from nextpick.questions import OpenQuestions

if TYPE_CHECKING:
    from nextpick.data.queries import Candidates, Queries
    from nextpick.data.snapshot import Snapshot
    from nextpick.evaluation.list_comparison import compare
    from nextpick.io.databases.database import Query, write_lists
    from nextpick.recommender import Recommender
    from nextpick.signals import DeclaredSource, Evidence, FeatureGroup, Signal, Source

    __version__: str

__all__ = [
    "Candidates",
    "DeclaredSource",
    "Evidence",
    "FeatureGroup",
    "InputError",
    "MissingModel",
    "ModelError",
    "NextpickError",
    "OpenQuestions",
    "OutdatedModel",
    "Queries",
    "Query",
    "Recommender",
    "Refused",
    "Signal",
    "Snapshot",
    "Source",
    "compare",
    "write_lists",
]

_MODULES = {
    "Recommender": "recommender",
    **dict.fromkeys(("Query", "write_lists"), "io.databases.database"),
    "compare": "evaluation.list_comparison",
    "Snapshot": "data.snapshot",
    **dict.fromkeys(("Candidates", "Queries"), "data.queries"),
    **dict.fromkeys(("DeclaredSource", "Evidence", "FeatureGroup", "Signal", "Source"), "signals"),
}


def __getattr__(name: str) -> Any:
    """The engine loads on first use, so that `nextpick --help` answers at once."""
    if name == "__version__":
        return import_module("importlib.metadata").version("nextpick")
    if name in _MODULES:
        try:
            module = import_module(f"nextpick.{_MODULES[name]}")
        except AttributeError as error:  # Python would take it for a missing name, and drop the cause
            raise ImportError(f"nextpick cannot load {name}: {error}") from error
        return getattr(module, name)
    raise AttributeError(f"module 'nextpick' has no attribute {name!r}")
