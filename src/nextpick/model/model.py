"""A fitted model, and its folder."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import HOUR
from nextpick.data.erasure import Erased
from nextpick.data.fit_options import FitOptions
from nextpick.data.ids import UNKNOWN
from nextpick.data.queries import Queries
from nextpick.data.replay import stream_before
from nextpick.data.stream import Stream
from nextpick.errors import InputError, ModelError, OutdatedModel
from nextpick.model import store
from nextpick.model.contents import read_arrays, read_dataset, write_arrays, write_dataset
from nextpick.model.erasures import read_erased
from nextpick.model.head import Head, features_read
from nextpick.model.launches import Launches
from nextpick.model.manifests import Json, id_of
from nextpick.model.migrations import check_usable
from nextpick.model.pipeline import Pipeline
from nextpick.model.propensity import propensity_layout
from nextpick.model.summary import Summary
from nextpick.model.versions import check_features, check_signal_versions, part_versions
from nextpick.rankers.base import features_of
from nextpick.recipes import Recipe
from nextpick.settings import explain_invalid
from nextpick.tasks import TASKS
from nextpick.tasks.base import ANY, Task

_FARTHEST_ZONE = 14 * HOUR  # by which a fresh export's times may be ahead of UTC, if they name no zone


class Ingredients(NamedTuple):
    """What a stored model was trained from, and how that went. They can be read whatever has become of its parts."""

    data: Dataset
    task: Task
    recipe: Recipe
    options: FitOptions
    summary: Summary

    @classmethod
    def load(cls, path: str | Path) -> "Ingredients":
        """Those of the model in the folder at `path`."""
        return _load(path, cls.read)

    @classmethod
    def read(cls, folder: Path, metadata: Json) -> "Ingredients":
        """From a verified content `folder` and its `metadata`."""
        task_settings = dict(metadata["task"])
        task_class = TASKS[task_settings.pop("name")]
        return cls(
            task=task_class.model_validate(task_settings),
            recipe=Recipe.model_validate(metadata["recipe"]),
            options=FitOptions.model_validate(metadata["options"]),
            summary=Summary.model_validate(metadata["summary"]),
            data=read_dataset(folder, metadata),
        )


@dataclass(frozen=True)
class Model:
    """All that is needed to recommend.

    Attributes:
        data: The log, ids and attributes.
        pipeline: The signals, fitted on all of the data.
        heads: The rankers, by target.
        now: The moment that its lists are for, in milliseconds.
        summary: Its scores on held-out time.
        options: How its log was read, and its seed.
        erased: The users who must stay out of it.
        readmitted: Those whose erasure was lifted since it was last saved.
        forgot: Whether users were removed since it was loaded, so that signals cached beside it must go too.
        id: A digest of its files. It has none until it is saved.
        amends: The id of the stored model from which it differs only by erasure, and whose place it takes.
        last_account: What became of the rows of its latest fit or update, if that was since it was loaded.
        origins: The id that it had in each folder when it was loaded from there, or last saved there.
    """

    data: Dataset
    pipeline: Pipeline
    heads: dict[str, Head]
    now: int
    summary: Summary
    options: FitOptions = field(default_factory=FitOptions)
    erased: Erased = field(default_factory=Erased)
    readmitted: Erased = field(default_factory=Erased)
    forgot: bool = False
    id: str | None = None
    amends: str | None = None
    last_account: Account | None = None
    origins: dict[Path, str | None] = field(default_factory=dict)

    @cached_property
    def features(self) -> frozenset[str]:
        """Those that any of its heads reads."""
        return features_read(self.heads)

    @property
    def launches(self) -> Launches | None:
        """None until its heads have learnt of them."""
        return self.pipeline.launches if all(head.launch for head in self.heads.values()) else None

    @cached_property
    def stream(self) -> Stream:
        """Its log's latest events. Nothing may be added to it: `stream_before` makes another."""
        return stream_before(self.data, self.now)

    def at(self, moment: datetime | None) -> "Model":
        """With the catalogue's rows that are in force at the `moment`, for rules. By default, that is now."""
        items = self.data.item_attributes
        in_force = items.in_force(_now(), _FARTHEST_ZONE) if moment is None else items.in_force(_milliseconds(moment))
        return self if in_force is items else replace(self, data=replace(self.data, item_attributes=in_force))

    def dates_passed(self) -> int:
        """A number that rises whenever `at` would give other rows for now."""
        return int(np.searchsorted(self.data.item_attributes.dates, [_now(), _now() + _FARTHEST_ZONE], "right").sum())

    def target_named(self, event: str | None) -> str:
        """The target that a caller's `event` names, in any letter case. By default, the heaviest."""
        weights = self.pipeline.task.targets
        if event is None:
            return max(weights, key=weights.__getitem__)
        spellings = {name: self.data.schema.owning if name == ANY else (name,) for name in weights}
        for name, events in spellings.items():
            if event.casefold() in {name, *(spelling.casefold() for spelling in events)}:
                return name
        names = ", ".join(repr(spelling) for events in spellings.values() for spelling in events)
        raise InputError(f"event: the model lists for {names}, not for {event!r}.")

    def save(self, path: str | Path, place: store.Place) -> store.Saved:
        """Write its files to their `place` in the folder at `path`. `train.keeping.saved` also sees to erasure."""
        versions = part_versions(self.pipeline.recipe, self.heads)
        facts = {"task": self.pipeline.task.name, "cutoff": self.now, "versions": versions}
        facts["journals"] = self.options.journals
        return store.save(path, self._write, facts, place)

    @classmethod
    def load(cls, path: str | Path, previous: bool = False) -> "Model":
        """Verify the folder at `path`, and read its model, or the `previous` one, into memory.

        Raises:
            OutdatedModel: Some of its parts compute other things here than they did when it was trained.
            ModelError: It cannot be read.
        """
        model = load_current(path, cls._read, previous)
        return replace(model, erased=Erased(read_erased(path)), origins={store.resolved(path): model.id})

    def _write(self, folder: Path) -> Json:
        pipeline = self.pipeline
        states = enumerate(pipeline.states.items())
        heads = enumerate(self.heads.items())
        return {
            "task": {"name": pipeline.task.name, **pipeline.task.model_dump()},
            "recipe": pipeline.recipe.model_dump(),
            "options": self.options.model_dump(),
            "now": self.now,
            "summary": self.summary.model_dump(),
            **write_dataset(folder, self.data),
            "signals": {name: write_arrays(folder / f"signal-{at}", state) for at, (name, state) in states},
            "heads": {name: head.write(folder / f"ranker-{at}") for at, (name, head) in heads},
        }

    @classmethod
    def _read(cls, folder: Path, metadata: Json) -> "Model":
        stored = Ingredients.read(folder, metadata)
        check_signal_versions(stored.recipe, metadata["manifest"]["versions"])
        signals = enumerate(metadata["signals"].items())
        states = {name: read_arrays(folder / f"signal-{at}", names) for at, (name, names) in signals}
        heads = enumerate(metadata["heads"].items())
        model = cls(
            data=stored.data,
            pipeline=Pipeline(stored.recipe, stored.task, states),
            heads={name: Head.read(folder / f"ranker-{at}", head) for at, (name, head) in heads},
            now=metadata["now"],
            summary=stored.summary,
            options=stored.options,
            id=id_of(metadata["manifest"]),
        )
        blank = model._strangers_query()
        check_features(model.features, model.pipeline.feature_names(blank))
        propensities = [head.propensity for head in model.heads.values() if head.propensity is not None]
        check_features(features_of(propensities), propensity_layout(blank).names)
        return model

    def _strangers_query(self) -> Queries:
        task = self.pipeline.task
        nobody = np.array([UNKNOWN], np.int32)
        context = {name: np.array([np.nan]) for name in task.known_context(self.data.schema)}
        return task.ask(self.data, self.data.log.take(nobody), nobody, self.now, context)


def _now() -> int:
    return _milliseconds(datetime.now(UTC))


def _milliseconds(moment: datetime) -> int:
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def stored_recipe(path: str | Path) -> Recipe:
    """That of the model in the folder at `path`, as its plan settled it."""
    return load_current(path, lambda folder, metadata: Recipe.model_validate(metadata["recipe"]))


def load_current(path: str | Path, read: Callable[[Path, Json], store.Loaded], previous: bool = False) -> store.Loaded:
    """As `store.load` with this `path`, `read` and `previous`, but a model that needs `migrate` is refused."""

    def read_current(folder: Path, metadata: Json) -> store.Loaded:
        check_usable(metadata)
        return read(folder, metadata)

    try:
        return _load(path, read_current, previous)
    except OutdatedModel as error:
        if previous:
            raise OutdatedModel(f"The previous model in {path} cannot be used any more: {error}.") from None
        raise OutdatedModel(
            f"The model in {path} cannot be used as it is: {error}. "
            f"To train it again on the log that it holds, run: nextpick migrate {shlex.quote(str(path))}"
        ) from None


def _load(path: str | Path, read: Callable[[Path, Json], store.Loaded], previous: bool = False) -> store.Loaded:
    try:
        return store.load(path, read, previous)
    except ValidationError as error:
        raise ModelError(f"The model {path} has parts that are not known here:\n{explain_invalid(error)}") from None
