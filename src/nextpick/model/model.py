"""A fitted model, and its folder."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import ValidationError

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.erasure import Erased
from nextpick.data.ids import Ids
from nextpick.data.log import Log
from nextpick.data.options import FitOptions
from nextpick.data.schema import Schema
from nextpick.errors import ModelError
from nextpick.kernels.arrays import Array, Ragged
from nextpick.model import store
from nextpick.model.head import Head
from nextpick.model.pipeline import Pipeline
from nextpick.model.store import Json
from nextpick.model.summary import Summary
from nextpick.recipes import Recipe
from nextpick.runtime.stored_files import read_array, read_bytes
from nextpick.settings import explain_invalid
from nextpick.tasks import TASKS

_LOG_ARRAYS = ("offsets", "item", "time", "event", "step")


@dataclass(frozen=True)
class Model:
    """All that is needed to recommend: the data, the fitted signals and each target's rankers."""

    data: Dataset
    pipeline: Pipeline
    heads: dict[str, Head]  # by target
    now: int
    summary: Summary
    options: FitOptions = field(default_factory=FitOptions)
    erased: Erased = field(default_factory=Erased)  # users who must stay out of it
    readmitted: Erased = field(default_factory=Erased)  # whose erasure was lifted since it was last saved
    forgot: bool = False  # users were removed since it was loaded, so signals cached beside it must go too

    @cached_property
    def features(self) -> frozenset[str]:
        """Those that any of its heads reads."""
        return frozenset().union(*(head.features for head in self.heads.values()))

    @property
    def unused_columns(self) -> tuple[str, ...]:
        """Those that its log had, and that it left out."""
        return tuple(self.summary.account.unused_columns) if self.summary.account else ()

    def save(self, path: str | Path) -> None:
        """Create or replace the model in a folder. It is an error if files that hold forgotten users remain there."""
        facts = {"task": self.pipeline.task.name, "cutoff": self.now}
        store.write_erased(path, self.erased.digests)  # first, so that no failure can lose a request
        leftovers = store.save(path, self._write, facts)
        if not self.forgot:
            return
        leftovers += store.remove_cache(path)
        if leftovers:
            raise ModelError(
                "The model is saved without the forgotten users, but their data is still in "
                f"{', '.join(map(str, leftovers))}, which could not be removed. Close any program that has files "
                "open there, and delete what is named."
            )

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        """Verify a model's folder and read it into memory."""
        try:
            return replace(store.load(path, cls._read), erased=Erased(store.read_erased(path)))
        except ValidationError as error:
            raise ModelError(f"The model {path} has parts that are not known here:\n{explain_invalid(error)}") from None

    def _write(self, folder: Path) -> Json:
        """Users' names never become file names: files are numbered, and the metadata holds the names."""
        data, pipeline = self.data, self.pipeline
        states = enumerate(pipeline.states.items())
        return {
            "task": {"name": pipeline.task.name, **pipeline.task.model_dump()},
            "recipe": pipeline.recipe.model_dump(),
            "schema": data.schema.model_dump(),
            "now": self.now,
            "summary": self.summary.model_dump(),
            "users": _write_side(folder / "users", data.users, data.user_attributes),
            "items": _write_side(folder / "items", data.items, data.item_attributes),
            "log": _write_log(folder / "log", data.log),
            "settled": None if data.settled is None else _write_log(folder / "settled", data.settled),
            "options": self.options.model_dump(),
            "presence": data.presence and _write_arrays(folder / "presence", data.presence._asdict()),
            "signals": {name: _write_arrays(folder / f"signal-{at}", state) for at, (name, state) in states},
            "heads": {name: head.write(folder / f"ranker-{at}") for at, (name, head) in enumerate(self.heads.items())},
        }

    @classmethod
    def _read(cls, folder: Path, details: Json) -> "Model":
        options = dict(details["task"])
        task = TASKS[options.pop("name")].model_validate(options)
        users, user_attributes = _read_side(folder / "users", details["users"])
        items, item_attributes = _read_side(folder / "items", details["items"])
        schema, log = Schema.model_validate(details["schema"]), _read_log(folder / "log", details["log"])
        signals, heads = enumerate(details["signals"].items()), enumerate(details["heads"].items())
        states = {name: _read_arrays(folder / f"signal-{at}", names) for at, (name, names) in signals}
        presence = details["presence"] and Ragged(**_read_arrays(folder / "presence", details["presence"]))
        settled = _read_log(folder / "settled", details["settled"]) if details["settled"] else None
        return cls(
            Dataset(schema, users, items, log, user_attributes, item_attributes, presence, settled),
            Pipeline(Recipe.model_validate(details["recipe"]), task, states),
            {name: Head.read(folder / f"ranker-{at}", head) for at, (name, head) in heads},
            details["now"],
            Summary.model_validate(details["summary"]),
            FitOptions.model_validate(details["options"]),
        )


def _write_arrays(folder: Path, arrays: dict[str, Array]) -> list[str]:
    folder.mkdir()
    for at, array in enumerate(arrays.values()):
        np.save(folder / f"{at}.npy", array, allow_pickle=False)
    return list(arrays)


def _read_arrays(folder: Path, names: list[str]) -> dict[str, Array]:
    return {name: read_array(folder / f"{at}.npy") for at, name in enumerate(names)}


def _write_log(folder: Path, log: Log) -> list[str]:
    values = {f"values.{name}": column for name, column in log.values.items()}
    return _write_arrays(folder, {name: getattr(log, name) for name in _LOG_ARRAYS} | values)


def _read_log(folder: Path, names: list[str]) -> Log:
    arrays = _read_arrays(folder, names)
    offsets, item, time, event, step = (arrays.pop(name) for name in _LOG_ARRAYS)
    return Log(offsets, item, time, event, step, {name.removeprefix("values."): v for name, v in arrays.items()})


def _write_side(folder: Path, ids: Ids, attributes: Attributes) -> Json:
    folder.mkdir()
    pl.DataFrame({"id": ids.values, "listed": attributes.listed}).write_parquet(folder / "ids.parquet")
    attributes.table.write_parquet(folder / "attributes.parquet")
    for at, vocabulary in enumerate(attributes.vocabularies.values()):
        vocabulary.values.to_frame().write_parquet(folder / f"category-{at}.parquet")
    return {
        "numbers": attributes.numeric,
        "categories": list(attributes.vocabularies),
        "coarse": attributes.coarse,
        "tags": attributes.tags,
        "title": attributes.title,
    }


def _read_side(folder: Path, details: Json) -> tuple[Ids, Attributes]:
    def read(name: str) -> pl.DataFrame:
        return pl.read_parquet(read_bytes(folder / f"{name}.parquet"))

    ids = read("ids")
    vocabularies = {name: Ids(read(f"category-{at}")["id"]) for at, name in enumerate(details["categories"])}
    attributes = Attributes(
        table=read("attributes"),
        listed=ids["listed"].to_numpy(),
        numeric=tuple(details["numbers"]),
        vocabularies=vocabularies,
        coarse=tuple(details["coarse"]),
        tags=tuple(details["tags"]),
        title=details["title"],
    )
    return Ids(ids["id"]), attributes
