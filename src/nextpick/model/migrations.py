"""The metadata of a released format, as today's code reads it.

A model of format 2 gives the features that it gave. One of format 1 gives only what `migrate` trains on.
"""

import json
import re
from pathlib import Path

from nextpick.data.read_spec import WANTING
from nextpick.data.schema import NO_EVENTS
from nextpick.data.vocabulary import known_as
from nextpick.errors import OutdatedModel
from nextpick.model.manifests import METADATA, Json

_BUYING_IN_FORMAT_1 = re.compile(r"order|purchas|buy|bought|transaction|sale|paid|checkout$", re.IGNORECASE)
_NOT_BUYING_IN_FORMAT_1 = re.compile(r"cancel|return|refund|view|cart|basket|begin|start", re.IGNORECASE)


def read_metadata(content: Path, manifest: Json) -> Json:
    """That of the model with this `content` folder and `manifest`, in the latest format."""
    if manifest["format_version"] == 1:
        metadata = _from_format_1(manifest["metadata"])
    else:
        metadata = json.loads((content / METADATA).read_bytes())
    if manifest["format_version"] <= 2:
        metadata = _from_format_2(metadata)
    return metadata | {"manifest": manifest}


def check_usable(metadata: Json) -> None:
    """Refuse a model whose `metadata` shows that its rankers are of format 1, whatever it was last saved in."""
    if any(head["calibration"] is None for head in metadata["heads"].values()):
        raise OutdatedModel("it was trained in format 1, whose scores are not chances")
    schema = metadata["schema"]
    habits = [signal for signal in metadata["recipe"]["signals"].values() if signal["kind"] == "habits"]
    if schema["owning"] != schema["events"] and any(signal.get("all_events") for signal in habits):
        raise OutdatedModel("its 'habits' signal made baskets of all events, as in format 1")


def _from_format_1(metadata: Json) -> Json:
    """Format 2 spells out what format 1 left to the code of its day."""
    schema = metadata["schema"]
    gaps = [name for name in schema["context"] if name in schema["numbers"]]  # every one was taken for a gap
    signals = {
        name: signal | {"least_batch": 1} if signal["kind"] == "towers" else signal  # every day had its own batches
        for name, signal in metadata["recipe"]["signals"].items()
    }
    return metadata | {
        "recipe": metadata["recipe"] | {"signals": signals},
        "schema": schema | {"event_roles": _roles_in_format_1(schema["events"]), "gaps": gaps},
        "options": {"columns": schema["columns"]},
        "heads": {target: {"calibration": None} for target in metadata["heads"]},
        "settled": None,
        "users": metadata["users"] | {"tags": [], "title": None, "changes": None},
        "items": metadata["items"] | {"tags": [], "title": None, "changes": None},
    }


def _from_format_2(metadata: Json) -> Json:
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


def _with_propensity(head: Json) -> Json:
    return {"propensity" if name == "turnout" else name: value for name, value in head.items()}


def _as_options(columns: Json) -> Json:
    roles = ("user", "item", "time", "order", "event", "basket", "price", "quantity", "name")
    options = {f"{name}_col" if name in roles else name: value for name, value in columns.items()}
    status = options.pop("status", None)
    return options | {"status_col": [status] if status else []}


def _event_meanings(schema: Json) -> dict[str, str]:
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
