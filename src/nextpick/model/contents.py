"""A dataset and arrays as files. Files are numbered, so that no name from the data becomes a file's."""

from pathlib import Path

import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.ids import Ids
from nextpick.data.item_changes import ItemChanges, Tracked
from nextpick.data.log import Log
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged
from nextpick.model.manifests import Json
from nextpick.runtime.stored_files import read_array, read_bytes, write_array

_LOG_ARRAYS = ("offsets", "item", "time", "event", "step")
_SIGN_INS = "sign-ins.parquet"
_VALUES = "values."  # starts the name of a log's further column


def write_dataset(folder: Path, data: Dataset) -> Json:
    """Write the `data` into the `folder`, and return the metadata that `read_dataset` needs."""
    if data.sign_ins is not None:
        data.sign_ins.write_parquet(folder / _SIGN_INS)
    return {
        "sign_ins": data.sign_ins is not None,
        "schema": data.schema.model_dump(),
        "users": _write_side(folder / "users", data.users, data.user_attributes),
        "items": _write_side(folder / "items", data.items, data.item_attributes),
        "log": _write_log(folder / "log", data.log),
        "settled": None if data.settled is None else _write_log(folder / "settled", data.settled),
        "shown": None if data.shown is None else _write_log(folder / "shown", data.shown),
        "presence": data.presence and write_arrays(folder / "presence", data.presence._asdict()),
    }


def read_dataset(folder: Path, metadata: Json) -> Dataset:
    """What `write_dataset` wrote into the `folder` and described by the `metadata`."""
    users, user_attributes = _read_side(folder / "users", metadata["users"])
    items, item_attributes = _read_side(folder / "items", metadata["items"])
    return Dataset(
        schema=Schema.model_validate(metadata["schema"]),
        users=users,
        items=items,
        log=_read_log(folder / "log", metadata["log"]),
        user_attributes=user_attributes,
        item_attributes=item_attributes,
        presence=metadata["presence"] and Ragged(**read_arrays(folder / "presence", metadata["presence"])),
        settled=_read_log(folder / "settled", metadata["settled"]) if metadata["settled"] else None,
        shown=_read_log(folder / "shown", metadata["shown"]) if metadata["shown"] else None,
        sign_ins=pl.read_parquet(read_bytes(folder / _SIGN_INS)) if metadata["sign_ins"] else None,
    )


def read_sizes(folder: Path, metadata: Json) -> dict[str, int]:
    """How many events, users and items `read_dataset` would find in the `folder` with this `metadata`."""
    offsets = read_array(folder / "log" / f"{metadata['log'].index('offsets')}.npy")
    items = pl.read_parquet(read_bytes(folder / "items" / "ids.parquet"), columns=["listed"])
    return {"events": int(offsets[-1]), "users": len(offsets) - 1, "items": len(items)}


def write_arrays(folder: Path, arrays: dict[str, Array]) -> list[str]:
    """Write the `arrays` into a new `folder`, and return their names."""
    folder.mkdir()
    for at, array in enumerate(arrays.values()):
        write_array(folder / f"{at}.npy", array)
    return list(arrays)


def read_arrays(folder: Path, names: list[str]) -> dict[str, Array]:
    """The arrays that `write_arrays` put in the `folder`, given the `names` that it returned."""
    return {name: read_array(folder / f"{at}.npy") for at, name in enumerate(names)}


def _write_log(folder: Path, log: Log) -> list[str]:
    values = {_VALUES + name: column for name, column in log.values.items()}
    return write_arrays(folder, {name: getattr(log, name) for name in _LOG_ARRAYS} | values)


def _read_log(folder: Path, names: list[str]) -> Log:
    arrays = read_arrays(folder, names)
    columns = {name: arrays.pop(name) for name in _LOG_ARRAYS}
    return Log(**columns, values={name.removeprefix(_VALUES): column for name, column in arrays.items()})


def _write_side(folder: Path, ids: Ids, attributes: Attributes) -> Json:
    folder.mkdir()
    pl.DataFrame({"id": ids.values, "listed": attributes.listed}).write_parquet(folder / "ids.parquet")
    attributes.table.write_parquet(folder / "attributes.parquet")
    for at, vocabulary in enumerate(attributes.vocabularies.values()):
        vocabulary.values.to_frame().write_parquet(folder / f"category-{at}.parquet")
    changes = attributes.changes
    if changes is not None:
        changes.rows.write_parquet(folder / "changes.parquet")
    return {
        "numbers": attributes.numeric,
        "categories": list(attributes.vocabularies),
        "coarse": attributes.coarse,
        "tags": attributes.tags,
        "title": attributes.title,
        "parent": attributes.parent,
        "complete": attributes.complete,
        "changes": changes and {name: tracked._asdict() for name, tracked in changes.tracked.items()},
    }


def _read_side(folder: Path, details: Json) -> tuple[Ids, Attributes]:
    def read(name: str) -> pl.DataFrame:
        return pl.read_parquet(read_bytes(folder / f"{name}.parquet"))

    ids = read("ids")
    vocabularies = {name: Ids(read(f"category-{at}")["id"]) for at, name in enumerate(details["categories"])}
    changes = None
    if details["changes"] is not None:
        tracked = {name: Tracked(**fields) for name, fields in details["changes"].items()}
        changes = ItemChanges(read("changes"), tracked)
    attributes = Attributes(
        table=read("attributes"),
        listed=ids["listed"].to_numpy(),
        numeric=tuple(details["numbers"]),
        vocabularies=vocabularies,
        coarse=tuple(details["coarse"]),
        tags=tuple(details["tags"]),
        title=details["title"],
        parent=details.get("parent"),
        changes=changes,
        complete=details["complete"],
    )
    return Ids(ids["id"]), attributes
