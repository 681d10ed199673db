"""From an event log to what each customer will want next."""

from typing import TYPE_CHECKING, Any

from nextpick.errors import InputError, ModelError, NextpickError

if TYPE_CHECKING:
    from nextpick.recommender import Recommender

__all__ = ["InputError", "ModelError", "NextpickError", "Recommender"]


def __getattr__(name: str) -> Any:
    """The engine loads on first use, so that `nextpick --help` answers at once."""
    if name == "Recommender":
        from nextpick.recommender import Recommender

        return Recommender
    raise AttributeError(f"module 'nextpick' has no attribute {name!r}")
