"""A caller's options for lists, from their files and words to arrays."""

from dataclasses import replace
from difflib import get_close_matches

import polars as pl

from nextpick.data.attribute_rows import aligned
from nextpick.data.ids import Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.inference.filters import Restrictions
from nextpick.inference.pins import Pins
from nextpick.inference.request import Request, check_takes_cart
from nextpick.inference.shaping import Shaping, check_placing
from nextpick.inference.user_attributes import with_given
from nextpick.io.id_variants import check_users, count_unmatched
from nextpick.io.keyed_tables import read_attributes, read_pairs, read_pins
from nextpick.kernels.arrays import Ragged
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.options.lists import ListOptions
from nextpick.options.reading import ReadOptions
from nextpick.runtime.progress import counted, logger


def spec_for(model: Model, options: ListOptions) -> ReadSpec:
    """How to read the files that are given to the `model` with these `options`."""
    return model.data.schema.spec.overridden(options.part(ReadOptions))


def shaping_for(model: Model, options: ListOptions, items: Ids) -> Shaping:
    """The rules in the `options`, checked against the `model` and the ids of all `items` in a request."""
    restrictions = Restrictions.read(options, spec_for(model, options))
    attributes = model.data.item_attributes
    for option, count in restrictions.check(items, attributes).items():
        report_unmatched(option, count)
    return Shaping.of(
        model,
        options.k,
        restrictions.item_filter(items, attributes),
        restrictions.eligibility(model.data),
        only=options.only,
        mix=options.mix,
        boost=options.boost,
        not_within=options.not_within,
        ranges=restrictions.ranges(model.data),
        explore=options.explore,
    )


def read_carts(model: Model, options: ListOptions) -> pl.DataFrame | None:
    """The users and items of the `options`' cart, if that is given and the `model` takes one."""
    if options.cart is None:
        return None
    check_takes_cart(model, "--cart")
    return read_pairs(options.cart, spec_for(model, options))


def read_excluded(model: Model, options: ListOptions, request: Request) -> Ragged | None:
    """The items that the `options` exclude for each user of a `request` to the `model`."""
    if options.exclude is None:
        return None
    pairs = read_pairs(options.exclude, spec_for(model, options))
    check_users(pairs["user"], Ids(request.users), "--exclude")
    report_unmatched("exclude", count_unmatched(pairs["item"], request.items, "--exclude", "item"))
    return request.pairs(pairs)


def read_pinned(model: Model, options: ListOptions, request: Request) -> Scored | None:
    """The items that the `options` pin for each user of a `request` to the `model`, with their ranks."""
    if options.pin is None:
        return None
    check_placing(model.pipeline.task, "pin")
    table = read_pins(options.pin, spec_for(model, options))
    check_users(table["user"].drop_nulls(), Ids(request.users), "--pin")
    report_unmatched("pin", count_unmatched(table["item"], request.items, "--pin", "item"))
    pins = Pins.of(table)
    return pins.in_request(pins.users.encode(request.users), request.items)


def with_attributes(model: Model, options: ListOptions, request: Request) -> Request:
    """The `request` to the `model`, with any attributes that the `options` give for its users."""
    if options.attributes is None:
        return request
    table = read_attributes(options.attributes, "user", spec_for(model, options))
    check_users(table["user"], Ids(request.users), "--attributes")
    stored = model.data.user_attributes.today
    given, _ = aligned(
        table.sort("time").unique("user", keep="last") if "time" in table else table, "user", Ids(request.users)
    )
    known = [name for name in given.columns if name in stored.table.columns] or given.columns
    for name in sorted(set(given.columns) - {*known, "time"}):
        if meant := get_close_matches(name, set(stored.table.columns) - set(known), n=1, cutoff=0.8):
            raise InputError(
                f"--attributes has the column {name!r}, and the model has {meant[0]!r}. Rename or drop it."
            )
        logger.info("--attributes has the column %r, which the model does not use.", name)
    return replace(request, attributes=with_given(stored, request.codes, given.select(known)))


def report_unmatched(option: str, count: int) -> None:
    """Say that an `option` names a `count` of items that the model lacks, if any."""
    if count:
        logger.info("--%s names %s that the model does not have.", option, counted(count, "item"))
