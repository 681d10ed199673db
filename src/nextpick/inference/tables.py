"""Answers as tables with users' own ids, a shard at a time, so that they can stream to disk."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.inference.answering import Inference
from nextpick.inference.conditions import attribute_named
from nextpick.inference.request import Request
from nextpick.kernels.arrays import Array, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import track
from nextpick.signals.common.reason import COLUMNS, reason_columns

_MARKS = ("held_out", "explored", "pinned")
_OWN_COLUMNS = ("user", "item", "similar", "rank", "score", "event", "reason", "comes", *_MARKS, *COLUMNS)


def list_frames(
    inference: Inference, shown: pl.DataFrame, comes: bool = False, reason_codes: bool = False
) -> Iterator[pl.DataFrame]:
    """The `inference`'s lists, with the `shown_attributes` in `shown`, and with `comes` and `reason_codes` if set."""
    shards = inference.shards()
    return track(
        distribute(partial(_list_frame, inference, shown, comes, reason_codes), shards), "Recommending", len(shards)
    )


def feature_frames(model: Model, request: Request) -> Iterator[pl.DataFrame]:
    """The `model`'s candidates for the `request`, with all their features."""
    shards = request.shards(model)
    return track(distribute(partial(_feature_frame, model, request), shards), "Describing candidates", len(shards))


def shown_attributes(attributes: Attributes, names: Iterable[str]) -> pl.DataFrame:
    """The items' `attributes` with these `names`, by code and with a last row of nulls, as a list's further columns."""
    columns = dict.fromkeys(attribute_named(attributes, name, "with") for name in names)
    table = attributes.table.select(
        pl.col(name).alias(f"item_{name}" if name in _OWN_COLUMNS else name) for name in columns
    )
    table = table.with_columns(pl.col(pl.List(pl.String)).list.join(", "))
    return pl.concat([table, table.clear(1)]) if table.width else table


def shown_for(shown: pl.DataFrame, items: Array) -> pl.DataFrame:
    """The rows of some `shown_attributes` for the codes in `items`. Any that the model lacks gets nulls."""
    if not shown.width:
        return shown
    blank = len(shown) - 1
    return shown[np.where(items < 0, blank, np.minimum(items, blank))]


def _list_frame(
    inference: Inference, shown: pl.DataFrame, comes: bool, reason_codes: bool, rows: slice
) -> pl.DataFrame:
    lists = inference.lists(rows)
    request = inference.request
    every = Scored.concat([found.scored for found in lists.values()])
    list_of_entry = row_ids(every.offsets)
    target, query = np.divmod(list_of_entry, max(rows.stop - rows.start, 1))
    columns = {
        "user": request.users.gather(query + rows.start),
        "item": request.items.decode(every.items),
        "rank": (positions_in_rows(every.offsets) + 1).astype(np.int32),
        "score": every.scores,
    }
    if len(lists) > 1:
        columns["event"] = pl.Series(list(lists)).gather(target)
    if comes:
        columns["comes"] = np.concatenate([found.comes for found in lists.values()])[list_of_entry]
    for mark in next(iter(lists.values())).marks:
        columns[mark] = np.concatenate([found.marks[mark] for found in lists.values()])
    if inference.explained:
        reasons = [reason for found in lists.values() for reason in found.reasons or ()]
        columns["reason"] = pl.Series(reasons, dtype=pl.String)
        if reason_codes:
            columns |= pl.DataFrame(reason_columns(reasons), schema=COLUMNS).to_dict()
    frame = pl.DataFrame(columns).with_columns(*shown_for(shown, every.items))
    return frame if len(lists) == 1 else frame[np.argsort(query, kind="stable")]


def _feature_frame(model: Model, request: Request, rows: slice) -> pl.DataFrame:
    candidates = model.pipeline.candidates(request.queries(model, rows))
    return pl.DataFrame(
        {
            "user": request.users.gather(candidates.query + rows.start),
            "item": request.items.decode(candidates.items),
            **dict(zip(candidates.names, candidates.features, strict=True)),
        }
    )
