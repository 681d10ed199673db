"""The metadata of a released format, as today's code reads it. A migrated model gives the features that it gave."""

import re
from typing import Any

_BUYING_IN_FORMAT_1 = re.compile(r"order|purchas|buy|bought|transaction|sale|paid|checkout$", re.IGNORECASE)
_NOT_BUYING_IN_FORMAT_1 = re.compile(r"cancel|return|refund|view|cart|basket|begin|start", re.IGNORECASE)
_SETTINGS_IN_FORMAT_1: dict[str, dict[str, Any]] = {"habits": {"all_events": True}, "towers": {"least_batch": 1}}


def from_format_1(metadata: dict[str, Any]) -> dict[str, Any]:
    """Format 2 spells out what format 1 left to the code of its day."""
    schema = metadata["schema"]
    gaps = [name for name in schema["context"] if name in schema["numbers"]]  # every one was taken for a gap
    signals = {
        name: signal | _SETTINGS_IN_FORMAT_1.get(signal["kind"], {})
        for name, signal in metadata["recipe"]["signals"].items()
    }
    return metadata | {
        "schema": schema | {"event_roles": _roles_in_format_1(schema["events"]), "gaps": gaps},
        "recipe": metadata["recipe"] | {"signals": signals},
        "options": {"columns": schema["columns"]},
        "heads": {target: head | {"calibration": None, "turnout": None} for target, head in metadata["heads"].items()},
        "settled": None,
        "users": metadata["users"] | {"tags": [], "title": None, "changes": None},
        "items": metadata["items"] | {"tags": [], "title": None, "changes": None},
    }


def _roles_in_format_1(events: list[str]) -> list[str]:
    """The commonest event was the click, whatever its name."""
    rarer = events[1:]
    orders = [name for name in rarer if _BUYING_IN_FORMAT_1.search(name) and not _NOT_BUYING_IN_FORMAT_1.search(name)]
    return ["click", *("order" if name in (orders or rarer[-1:]) else "cart" for name in rarer)]
