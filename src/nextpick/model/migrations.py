"""The metadata of a released format, as today's code reads it. A migrated model gives the features that it gave."""

import re
from typing import Any

from nextpick.data.read_spec import WANTING
from nextpick.data.schema import NO_EVENTS
from nextpick.data.vocabulary import known_as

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


def from_format_2(metadata: dict[str, Any]) -> dict[str, Any]:
    """Format 3 stores what the log means. An older model's events, columns and account tell that."""
    schema = dict(metadata["schema"])
    options = metadata["options"]
    summary = metadata["summary"]
    account = summary.get("account") or {"columns": {}, "unused_columns": [], "left_out": {}}
    marks = {name: known_as("marks", name) or "status" for name, use in account["columns"].items() if use == "status"}
    spec = _as_options(schema.pop("columns")) | {"events": _event_meanings(schema), "marks": marks}
    spec |= {"status_col": spec["status_col"] or list(marks), "unused": account["unused_columns"], "header": []}
    left_out: dict[str, int] = {}
    for description, count in account["left_out"].items():
        description = "of guests" if description.startswith("with the user ") else description  # it named them
        left_out[description] = left_out.get(description, 0) + count
    reading = _as_options(options["columns"]) | {"all_dates": options.get("all_dates", False)}
    return metadata | {
        "schema": schema | {"spec": spec},
        "sign_ins": False,
        "shown": None,
        "heads": {target: _with_propensity(head) for target, head in metadata["heads"].items()},
        "options": {"reading": reading, "seed": options.get("seed", 0)},
        "summary": summary | {"account": summary.get("account") and account | {"left_out": left_out}},
        "users": metadata["users"] | {"complete": False},
        "items": metadata["items"] | {"complete": False},
    }


def _with_propensity(head: dict[str, Any]) -> dict[str, Any]:
    return {"propensity" if name == "turnout" else name: value for name, value in head.items()}


def _as_options(columns: dict[str, Any]) -> dict[str, Any]:
    roles = ("user", "item", "time", "order", "event", "basket", "price", "quantity", "name")
    options = {f"{name}_col" if name in roles else name: value for name, value in columns.items()}
    status = options.pop("status", None)
    return options | {"status_col": [status] if status else []}


def _event_meanings(schema: dict[str, Any]) -> dict[str, str]:
    """Every stored event goes on being kept, whatever its name is taken to mean today."""
    if tuple(schema["events"]) == NO_EVENTS:
        return {}
    meanings = {}
    for name, role in zip(schema["events"], schema["event_roles"], strict=True):
        known = known_as("events", name)
        is_bought = name in schema["owning"] and (role == "order" or len(schema["events"]) == 1)
        by_role = "view" if role == "click" else "interest"
        meanings[name] = "buy" if is_bought and known in (None, "cart") else known if known in WANTING else by_role
    return meanings


def _roles_in_format_1(events: list[str]) -> list[str]:
    """The commonest event was the click, whatever its name."""
    rarer = events[1:]
    orders = [name for name in rarer if _BUYING_IN_FORMAT_1.search(name) and not _NOT_BUYING_IN_FORMAT_1.search(name)]
    return ["click", *("order" if name in (orders or rarer[-1:]) else "cart" for name in rarer)]
