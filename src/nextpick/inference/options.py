"""A caller's options for lists, from their files and words to arrays."""

import polars as pl

from nextpick.data.ids import Ids
from nextpick.data.read_spec import ReadSpec
from nextpick.inference.filters import Restrictions
from nextpick.inference.request import Request, check_takes_cart
from nextpick.inference.shaping import Shaping
from nextpick.io.id_variants import check_users, count_unmatched
from nextpick.io.keyed_tables import read_pairs
from nextpick.kernels.arrays import Ragged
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


def report_unmatched(option: str, count: int) -> None:
    """Say that an `option` names a `count` of items that the model lacks, if any."""
    if count:
        logger.info("--%s names %s that the model does not have.", option, counted(count, "item"))
