"""Settings that a released version wrote into recipes and models, and that no signal has any more."""

from typing import Any

from nextpick.runtime.progress import logger

# By kind of signal, each with the value that now always holds.
_RETIRED: dict[str, dict[str, object]] = {
    "habits": {"all_events": False},
    "towers": {"ahead": 1, "id_dropout": 0.3},
    "transformer": {"id_dropout": 0.3},
}


def without_retired(signal: object) -> object:
    """A `signal`'s table without the retired settings. One that had another value is warned of."""
    if not isinstance(signal, dict):
        return signal
    retired = _RETIRED.get(str(signal.get("kind")))
    return _without(signal, retired) if retired else signal


def _without(table: dict[str, Any], retired: dict[str, object]) -> dict[str, Any]:
    kept = {}
    for key, value in table.items():
        if key not in retired:
            kept[key] = _without(value, retired) if isinstance(value, dict) else value
        elif value != retired[key]:
            logger.warning("The recipe sets %s to %s, but that is now always %s.", key, value, retired[key])
    return kept
