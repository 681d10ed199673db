"""A caller's options for lists, from their files and words to arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

import polars as pl

from nextpick.data.columns import Columns
from nextpick.data.ids import Ids
from nextpick.inference.filters import Restrictions
from nextpick.inference.request import Request, check_takes_cart
from nextpick.inference.shaping import Only, Shaping
from nextpick.inference.tables import shown_attributes
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.keyed import read_pairs
from nextpick.io.reading import Names, given_columns
from nextpick.io.twins import check_users, count_unmatched
from nextpick.kernels.arrays import Ragged
from nextpick.model.model import Model
from nextpick.runtime.progress import counted, logger

Conditions = str | Iterable[str]


class ItemArguments(TypedDict, total=False):
    """The keyword arguments that shape lists whoever they are for. `ListOptions` says what each is."""

    allow: IdList | None
    deny: IdList | None
    where: Conditions
    max_per: Mapping[str, int] | None
    with_: Names
    encoding: str | None


class RuleArguments(TypedDict, total=False):
    """The keyword arguments that decide what a list holds. `ListOptions` says what each is."""

    allow: IdList | None
    deny: IdList | None
    where: Conditions
    max_per: Mapping[str, int] | None
    eligible: Conditions
    exclude: TableSource | None
    mix: Mapping[str, int] | None
    boost: str | None
    not_within: str | None


class ListArguments(RuleArguments, total=False):
    """All keyword arguments that shape lists. `ListOptions` says what each is."""

    cart: TableSource | None
    k: int | None
    only: Only
    with_: Names
    comes: bool
    explain: bool
    holdout: float | None
    holdout_seed: int
    encoding: str | None


@dataclass(frozen=True)
class ListOptions:
    """What a caller wants of lists.

    Attributes:
        cart: For the cart task, a table of users and the items in their carts.
        k: The length of a list. By default, that of the fit.
        allow: The only items that may be listed.
        deny: Items that may not.
        where: Conditions on the items' attributes, like "price<10".
        max_per: The most items in a list with one value of an attribute, as in `{"brand": 2}`.
        eligible: Items that only some users may get, like "kind=loan if age>=18".
        exclude: A table of users, and items that they must not get.
        only: "repeats" for items that the user has had, or "new" for the others.
        mix: How many of each a list has, as in `{"repeats": 8, "new": 4}`.
        boost: Order by the score times this numeric attribute of the item.
        not_within: Leave out what the user had this lately, like "30d".
        with_: Item attributes to add as columns.
        comes: Add the column `comes`, the chance that the user takes any item.
        explain: Add the column `reason`.
        holdout: Add the column `held_out`, which is true for this share of the users, and always for the same ones.
        holdout_seed: Another one holds out other users.
        encoding: That of the given files, if they are not Unicode.
    """

    cart: TableSource | None = None
    k: int | None = None
    allow: IdList | None = None
    deny: IdList | None = None
    where: Conditions = ()
    max_per: Mapping[str, int] | None = None
    eligible: Conditions = ()
    exclude: TableSource | None = None
    only: Only = None
    mix: Mapping[str, int] | None = None
    boost: str | None = None
    not_within: str | None = None
    with_: Names = None
    comes: bool = False
    explain: bool = False
    holdout: float | None = None
    holdout_seed: int = 0
    encoding: str | None = None

    def columns(self, model: Model) -> Columns:
        """How to read the files that are given to the `model`."""
        return model.data.schema.columns.overridden(given_columns(None, encoding=self.encoding))

    def restrictions(self, columns: Columns) -> Restrictions:
        """The rules that hold for every list, with their files read by these `columns`."""
        return Restrictions(
            allow=read_ids(self.allow, "item", columns),
            deny=read_ids(self.deny, "item", columns),
            where=as_conditions(self.where),
            max_per=self.max_per or {},
            eligible=as_conditions(self.eligible),
        )

    def shaping(self, model: Model, items: Ids) -> Shaping:
        """The rules, checked against the `model` and the ids of all `items` in a request."""
        restrictions = self.restrictions(self.columns(model))
        attributes = model.data.item_attributes
        for option, count in restrictions.check(items, attributes).items():
            report_unmatched(option, count)
        return Shaping.of(
            model,
            self.k,
            restrictions.item_filter(items, attributes),
            restrictions.eligibility(model.data),
            only=self.only,
            mix=self.mix,
            boost=self.boost,
            not_within=self.not_within,
        )

    def carts(self, model: Model) -> pl.DataFrame | None:
        """The users and items of `cart`, if it is given and the `model` takes one."""
        if self.cart is None:
            return None
        check_takes_cart(model, "--cart")
        return read_pairs(self.cart, self.columns(model))

    def excluded(self, model: Model, request: Request) -> Ragged | None:
        """The items in `exclude` for each user of a `request` to the `model`."""
        if self.exclude is None:
            return None
        pairs = read_pairs(self.exclude, self.columns(model))
        check_users(pairs["user"], Ids(request.users), "--exclude")
        report_unmatched("exclude", count_unmatched(pairs["item"], request.items, "--exclude", "item"))
        return request.pairs(pairs)

    def shown(self, model: Model) -> pl.DataFrame:
        """The `model`'s item attributes that `with_` names."""
        names = self.with_.split(",") if isinstance(self.with_, str) else self.with_
        return shown_attributes(model.data.item_attributes, names or ())


def as_conditions(conditions: Conditions) -> tuple[str, ...]:
    """One or several `conditions`, as several."""
    return (conditions,) if isinstance(conditions, str) else tuple(conditions)


def report_unmatched(option: str, count: int) -> None:
    """Say that an `option` names a `count` of items that the model lacks, if any."""
    if count:
        logger.info("--%s names %s that the model does not have.", option, counted(count, "item"))
