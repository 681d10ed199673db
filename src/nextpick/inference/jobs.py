"""The jobs that a model does for a caller with files or tables: lists, given items in order, and audiences."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, as_ids, id_keys
from nextpick.data.stream import Stream
from nextpick.data.visitors import is_customer
from nextpick.errors import InputError
from nextpick.inference.answering import Inference
from nextpick.inference.audience import AudienceFinder, audience_frame, audience_size, unfounded_note
from nextpick.inference.exploring import draw_keys
from nextpick.inference.filters import Restrictions
from nextpick.inference.holdout import check_share, with_holdout
from nextpick.inference.options import (
    read_carts,
    read_excluded,
    read_pinned,
    report_unmatched,
    shaping_for,
    spec_for,
    with_attributes,
)
from nextpick.inference.relations import Relations
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping
from nextpick.inference.similar import Relating, similar_frames
from nextpick.inference.tables import list_frames, shown_attributes, shown_for
from nextpick.inference.trending import trending_items
from nextpick.inference.who import rows_passing
from nextpick.inference.why import Why, why
from nextpick.io.appending import extended_dataset
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_id_table, read_ids
from nextpick.io.id_variants import check_users, count_unmatched
from nextpick.io.keyed_tables import read_pairs
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.reading import read_log
from nextpick.model.model import Model
from nextpick.options.lists import AudienceOptions, By, ListOptions, WhyOptions
from nextpick.options.reading import ReadOptions
from nextpick.runtime.progress import counted, logger


def recommended(
    model: Model, users: IdList | None, history: TableSource | None, options: ListOptions
) -> Iterator[pl.DataFrame]:
    """The `model`'s lists by the `options`, for the `users` or else those with a cart or in the `history`."""
    return _frames(_inference(model, users, history, options), options)


def explained(model: Model, user: str | int, item: str | int, history: TableSource | None, asked: WhyOptions) -> Why:
    """Why the `model` has an `item` in a `user`'s list or not, given any further `history` and as `asked`."""
    options = asked.part(ListOptions)
    inference = _inference(model, [user], history, options.model_copy(update={"who": ()}))
    model = inference.model
    request = inference.request
    if count_unmatched(as_ids([item]), request.items, "ITEM", "item"):
        raise InputError(f"The model has no item {item!r}. Its ids are like {request.items.values[0]!r}.")
    target = model.target_named(asked.event)
    return why(inference, target, Restrictions.read(options, spec_for(model, options)), options.who, user, item)


def ranked(
    model: Model, pairs: TableSource, history: TableSource | None, options: ListOptions
) -> Iterator[pl.DataFrame]:
    """Each user's items in `pairs`, in the `model`'s order given any further `history`, and by the `options`."""
    model = model.at(options.at)
    table = read_pairs(pairs, spec_for(model, options))
    model, request = read_request(model, table["user"], history, options, "--pairs")
    if unknown := count_unmatched(table["item"], request.items, "--pairs", "item"):
        logger.info("--pairs names %s that the model does not have. They are scored as new.", counted(unknown, "item"))
    request = replace(request, items=request.items.extended_with_codes(table["item"])[0])
    request = _with_carts(request, read_carts(model, options))
    request = with_attributes(model, options, request)
    shaping = shaping_for(model, options, request.items).for_users(request.attributes)
    inference = Inference.of_given(model, request, shaping, request.pairs(table), options.k)
    inference = replace(inference, excluded=read_excluded(model, options, request))
    return _frames(inference, options)


def audience(model: Model, items: IdList | None, asked: AudienceOptions) -> pl.DataFrame:
    """The `model`'s likeliest users as `asked`: for each of the `items`, or else for any that passes its `where`."""
    if items is None and not asked.where:
        raise InputError("Give the items with --for, or a group of them with --where.")
    check_share(asked)
    options = asked.part(ListOptions).model_copy(update={"k": None, "where": (*asked.offered, *asked.where)})
    model = model.at(options.at)
    data = model.data
    customers = is_customer(data.users.values).to_numpy()
    target = model.target_named(asked.event)
    everyone = Request.of(model, np.arange(len(data.users), dtype=np.int32), None)
    users = AudienceFinder.reachable(model, customers & rows_passing(asked.who, model, everyone, target))
    request = replace(Request.of(model, users, None), users=data.users.decode(users))
    shaping = replace(shaping_for(model, options, data.items), k=audience_size(asked.k))
    finder = AudienceFinder(model, target, users, shaping, read_excluded(model, options, request))
    ids = read_ids(items, "item", spec_for(model, options))
    if ids is None:
        return audience_frame(model, finder.of_group(), None, asked)
    ids = ids.filter(id_keys(ids).is_first_distinct())
    report_unmatched("for", count_unmatched(ids, data.items, "--for", "item"))
    codes = data.items.encode(ids)
    if not (known := codes != UNKNOWN).any():
        raise InputError(f"--for names no item of the model, which has ids like {data.items.values[0]!r}.")
    allowed = shaping.item_filter.allowed
    if allowed is not None and not allowed[codes[known]].any():
        raise InputError("None of the given items passes the rules, so every audience would be empty.")
    if note := unfounded_note(model, codes[known]):
        logger.warning("%s", note)
    return audience_frame(model, finder.of_items(codes[known]), ids.filter(known), asked)


def similar(model: Model, items: IdList | None, by: By | None, options: ListOptions) -> Iterator[pl.DataFrame]:
    """The `model`'s related items for each of the `items` or for all, `by` one relation and within the `options`."""
    model = model.at(options.at)
    asked = read_ids(items, "item", spec_for(model, options))
    shaping = shaping_for(model, options, model.data.items)
    shown = shown_attributes(model.data.item_attributes, options.with_)
    relation = None if by is None else Relations.of(model).by(by)
    return similar_frames(model, asked, Relating(shaping.k, shaping.item_filter, relation), shown)


def trending(model: Model, stream: Stream, items: Ids, options: ListOptions) -> pl.DataFrame:
    """The trending `items` in a `stream` of the `model`, whose catalogue is in force, within the `options`."""
    shaping = shaping_for(model, options, items)
    listed = trending_items(stream, shaping.item_filter, shaping.k)
    shown = shown_for(shown_attributes(model.data.item_attributes, options.with_), listed.items)
    ranks = np.arange(1, len(listed.items) + 1, dtype=np.int32)
    return pl.DataFrame({"item": items.decode(listed.items), "rank": ranks, "score": listed.scores}).with_columns(
        *shown
    )


def read_request(
    model: Model, users: IdList | None, history: TableSource | None, options: ListOptions, option: str = "--for"
) -> tuple[Model, Request]:
    """The model to ask, which has the periods and attributes of a wide history, and the request.

    Args:
        model: The fitted one.
        users: Those to ask about. By default, those in the history, or else all.
        history: Further events.
        options: How to read both.
        option: What errors call the users.
    """
    asked = None if users is None else read_id_table(users, "user", spec_for(model, options))
    if isinstance(users, str | Path) and asked is not None and asked.is_empty():
        logger.warning("%s names no user, so there are no lists.", users)
    if history is None:
        request = Request.build(model, asked)
        if unknown := np.count_nonzero(request.codes == UNKNOWN):
            check_users(request.users, model.data.users, option)
            total = len(request.codes)
            logger.info("%s of %s users are not in the log, and get the lists of a newcomer.", unknown, total)
        return model, request
    purpose = Purpose("history", model.data)
    reading = read_log(history, model.pipeline.task, options.part(ReadOptions), purpose).answered()
    reading.account.log_left_out("The history")
    model = replace(model, data=model.data.with_spec(model.data.schema.spec.with_meanings_of(reading.spec)))
    if reading.presence is not None:
        model = _with_periods(model, reading)
    return model, Request.build(model, asked, reading)


def _inference(model: Model, users: IdList | None, history: TableSource | None, options: ListOptions) -> Inference:
    model = model.at(options.at)
    carts = read_carts(model, options)
    if users is None and carts is not None:
        model, request = read_request(model, carts["user"], history, options, "--cart")
    else:
        model, request = read_request(model, users, history, options)
    request = with_attributes(model, options, _with_carts(request, carts))
    if options.who:
        passes = rows_passing(options.who, model, request, model.target_named(None))
        logger.info(f"{passes.sum():,} of {counted(len(passes), 'user')} pass --who.")
        request = request.where(passes)
    if options.explore:
        request = replace(request, draw_keys=draw_keys(request.users, options.at))
    shaping = shaping_for(model, options, request.items).for_users(request.attributes)
    _report_out_of_range(shaping, request)
    excluded = read_excluded(model, options, request)
    return Inference(model, request, shaping, excluded, options.explained, pins=read_pinned(model, options, request))


def _report_out_of_range(shaping: Shaping, request: Request) -> None:
    for rule in shaping.ranges:
        values = rule.of_user[request.codes] if request.attributes is None else rule.of_user[:-1]
        if count := int((rule.masks.sum(axis=1)[values] == 0).sum()):
            logger.warning(
                f"--match leaves no list for {counted(count, 'user')}, whose {rule.user_column} has no items."
            )


def _frames(inference: Inference, options: ListOptions) -> Iterator[pl.DataFrame]:
    shown = shown_attributes(inference.model.data.item_attributes, options.with_)
    frames = list_frames(inference, shown, options.comes, options.reason_codes)
    return with_holdout(frames, options)


def _with_carts(request: Request, carts: pl.DataFrame | None) -> Request:
    """An item that the model lacks says nothing of the others, and is left out."""
    if carts is None:
        return request
    if carts.is_empty():
        logger.warning("--cart has no row with both a user and an item. For a guest, any id will do.")
    check_users(carts["user"], Ids(request.users), "--cart")
    report_unmatched("cart", count_unmatched(carts["item"], request.items, "--cart", "item"))
    return replace(request, cart=request.pairs(carts))


def _with_periods(model: Model, reading: Reading) -> Model:
    """A row of zeros has no events, but it has a user, a period and attributes. The history brings the events."""
    without_events = replace(reading, events=reading.events.clear())
    data = extended_dataset(model.data, without_events, None, reading.attributes)
    return replace(model, data=data, now=max(model.now, model.pipeline.task.now(data)))
