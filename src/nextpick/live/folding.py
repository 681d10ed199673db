"""A journal's records as further rows of a model's log, by the rules that any file's rows follow."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.dataset import Dataset
from nextpick.data.durations import DAY
from nextpick.data.erasure import Erased
from nextpick.data.impressions import POSITION
from nextpick.data.schema import Schema
from nextpick.data.visitors import VISITOR, VISITOR_PREFIX, sole_customers
from nextpick.errors import ModelError
from nextpick.inference.request import history_application
from nextpick.io.appending import extended_dataset
from nextpick.io.cells.times import TIME
from nextpick.io.logs.readings import Reading
from nextpick.io.reading import without_erased
from nextpick.live.following import Follower
from nextpick.live.item_changes import as_catalogues
from nextpick.live.journal import Journal
from nextpick.live.records import ITEM_CHANGE, SIGN_IN, Record
from nextpick.model import store
from nextpick.model.manifests import read_manifest
from nextpick.model.model import Model
from nextpick.options.checks import refuse
from nextpick.options.reading import ReadOptions
from nextpick.runtime.long_tables import concatenated
from nextpick.runtime.progress import counted, logger

_MOST_AHEAD = 7 * DAY  # of everybody else's clock; a later date is wild
_COLUMNS = dict(
    zip(
        ("key", "kind", "user", "item", "time", "event", POSITION, "details", VISITOR, "model_id"),
        (pl.Int64, pl.Int8, pl.String, pl.String, pl.Int64, pl.String, pl.Float32, pl.String, pl.String, pl.String),
        strict=True,
    )
)


class Folded(NamedTuple):
    """A model that has a journal's position and the erased users' visitors on record, its longer data, and the rows."""

    model: Model
    data: Dataset
    reading: Reading | None


def folded(model: Model, data: Dataset, journal: Journal) -> Folded:
    """The `data` with the records of the `journal` that the `model` lacks."""
    model = replace(model, erased=model.erased | (journal.erased_visitors - model.readmitted))
    follower = Follower(model, journal)
    state = follower.catch_up()
    if state.position == follower.start:
        return Folded(model, data, None)
    rows = concatenated([_frame(records) for records in journal.after(follower.start)])
    rows = rows.filter(pl.col("key") <= state.position)  # a server may have added more since
    if any(rows[name].str.starts_with(VISITOR_PREFIX).any() for name in ("user", VISITOR)):
        data = data.with_spec(data.schema.spec.changed(visitors_apart=True))  # so that later files agree
    sign_ins = _sign_ins(rows, data)
    erased = model.erased
    events = rows.filter(~pl.col("kind").is_in([SIGN_IN, ITEM_CHANGE]))
    if sign_ins is not None:
        links = sole_customers(sign_ins)
        erased |= Erased.of(links[VISITOR].filter(erased.covers(links["user"])), data.users.values)
        events = events.with_columns(pl.col("user").replace(links[VISITOR], links["user"]))

    events = _without_wild_dates(events, state.stream.clock, model.now)
    reading = without_erased(_reading(replace(model, data=data), events, sign_ins), erased)
    data = extended_dataset(data, reading, None, None)
    for catalogue in as_catalogues(state.item_values, data.item_attributes.table):
        data = extended_dataset(data, None, catalogue, None)
    options = model.options.model_copy(update={"journals": model.options.journals | {journal.id: state.position}})
    return Folded(replace(model, options=options, erased=erased), data, reading)


def check_replaceable(folder: str | Path, given: ReadOptions) -> None:
    """Refuse a new fit in the place of a model that may be the only holder of a journal's events."""
    with suppress(ModelError):  # then there is no model to lose
        if read_manifest(store.resolved(folder)).get("journals") and not given.accepts("folded"):
            reason = f"The model in {folder} has events from a journal, which a new fit lacks unless its log has them."
            refuse({"folded": f"{reason} `nextpick update --retrain` keeps them."})


def tidy(journal: Journal, model: Model, folder: str | Path) -> None:
    """Once the `model` is saved in a `folder`: take its erased users out of the `journal`, and what no model needs."""
    journal.erase(model.erased)
    journal.hold(folder)
    if trimmed := journal.trim():
        logger.info("Trimmed %s from the journal", counted(trimmed, "record"))
    journal.close()


def _frame(records: list[Record]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(_COLUMNS, zip(*records, strict=True), strict=True)), _COLUMNS)


def _sign_ins(rows: pl.DataFrame, data: Dataset) -> pl.DataFrame | None:
    pairs = rows.filter(pl.col("kind") == SIGN_IN).select(VISITOR, "user")
    if pairs.is_empty():
        return data.sign_ins
    return pl.concat([pairs] if data.sign_ins is None else [data.sign_ins, pairs]).unique().sort(pl.all())


def _without_wild_dates(events: pl.DataFrame, clock: int, cutoff: int) -> pl.DataFrame:
    """They would move the model's cutoff. They keep their order, just after the last of the others."""
    is_wild = events["time"] > max(clock, cutoff) + _MOST_AHEAD
    if not is_wild.any():
        return events
    logger.info(
        "Dating %s at the journal's end, being far ahead of everybody else's.", counted(int(is_wild.sum()), "event")
    )
    end = int(np.max(events["time"].filter(~is_wild).to_numpy(), initial=cutoff))
    order = pl.when(is_wild).then("time").rank("dense").cast(pl.Int64)
    return events.with_columns(time=pl.coalesce(end + order, "time"))


def _reading(model: Model, events: pl.DataFrame, sign_ins: pl.DataFrame | None) -> Reading:
    schema = model.data.schema
    application = history_application(model, keeps_shown=True)
    account = application.account
    account.rows = len(events)
    events = events.with_columns(pl.col("event").fill_null(schema.usual_event))
    unknown = [name for name in events["event"].unique() if schema.spec.event_meaning(name) is None]
    events = account.drop(events, events["event"].is_in(unknown), "with an event that this model does not know")
    rows = events.select(
        "user",
        "item",
        pl.col("time").cast(TIME),
        pl.col("event").cast(pl.Enum(events["event"].unique().sort())),
        POSITION,
        *_details(schema),
    )
    rows = application.sorted_out(rows).drop(POSITION)
    returns, shown = (concatenated(parts) if parts else None for parts in (application.returns, application.shown))
    return Reading("The journal", rows, schema.spec, account, returns=returns, shown=shown, sign_ins=sign_ins)


def _details(schema: Schema) -> list[pl.Expr]:
    """The columns that the model has a use for. A value of the wrong type was meant for another model."""
    names = ["basket", "quantity", *schema.numbers, *schema.labels]
    details = pl.col("details").str.json_decode(pl.Struct(dict.fromkeys(names, pl.String)))
    numbers = ("quantity", *schema.numbers)
    return [
        details.struct.field(name).cast(pl.Float32 if name in numbers else pl.String, strict=False)
        for name in dict.fromkeys(names)
    ]
