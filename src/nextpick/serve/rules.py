"""The shop's rules as a server holds them: read once, and then met by each request's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, id_keys, loose_keys
from nextpick.errors import InputError
from nextpick.inference.filters import Restrictions
from nextpick.inference.pins import Pins
from nextpick.inference.request import Request
from nextpick.inference.shaping import check_shaping, list_length
from nextpick.inference.who import rows_passing
from nextpick.io.id_variants import check_users, count_unmatched, find_affixed
from nextpick.kernels.arrays import Ragged, row_ids
from nextpick.model.model import Model
from nextpick.options.lists import ListOptions
from nextpick.serve.messages import Ordering
from nextpick.serve.rule_files import RuleFiles


@dataclass(frozen=True)
class ExcludedPairs:
    """The items that single users must not get. They keep ids of their own, since a model need not know either.

    Attributes:
        table: The users and items.
        users: The ids behind the rows of the `lists`.
        items: The ids behind their values.
        lists: Each user's items.
    """

    table: pl.DataFrame
    users: Ids
    items: Ids
    lists: Ragged

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """From a `table` of users and items."""
        users = Ids().extended(table["user"])
        items = Ids().extended(table["item"])
        return cls(
            table, users, items, Ragged.distinct(users.encode(table["user"]), items.encode(table["item"]), len(users))
        )

    def in_request(self, request: Request, users: Sequence[str | int | None]) -> Ragged:
        """Those of each row of a `request`, which is for these `users`."""
        excluded = self.lists.take(self.users.encode_few(users))
        return request.items_by_query(
            row_ids(excluded.offsets), request.items.encode_few(self.items.to_list(excluded.values))
        )


@dataclass(frozen=True)
class ServerRules:
    """What holds for every list of one model.

    An id that the model has only in another spelling errs towards showing less: it is denied or excluded in the
    model's spelling too, and it is not allowed.

    Attributes:
        options: As the server was given them.
        files: What their files hold.
        restrictions: The rules on items.
        excluded: The pairs of `exclude`, if it is given.
        pins: Those of `pin`, if it is given.
        problems: What is wrong with the files. None names a customer, since /health shows them.
        unmatched: How many ids in `allow` and in `deny` the model does not have, where there are any.
    """

    options: ListOptions
    files: RuleFiles
    restrictions: Restrictions
    excluded: ExcludedPairs | None
    pins: Pins | None
    problems: list[str]
    unmatched: dict[str, int]

    @classmethod
    def of(cls, options: ListOptions, files: RuleFiles, model: Model) -> Self:
        """The `options` and their `files`, for the `model`."""
        data = model.data
        problems = list(files.problems)
        unmatched = {}
        for name, ids in (("allow", files.allow), ("deny", files.deny)):
            if ids is not None:
                with _noting(problems):
                    count_unmatched(ids, data.items, f"--{name}", "item")
                if unknown := len(_unknown(ids, data.items)):
                    unmatched[name] = unknown
        deny = None if files.deny is None else _respelt(files.deny.to_frame("item"), "item", data.items)["item"]
        excluded = None
        if (pairs := files.exclude) is not None:
            with _noting(problems, "--exclude has users that the log has only in another spelling."):
                check_users(pairs["user"], data.users, "--exclude")
            with _noting(problems):
                count_unmatched(pairs["item"], data.items, "--exclude", "item")
            excluded = ExcludedPairs.of(_respelt(_respelt(pairs, "item", data.items), "user", data.users))
        pins = None
        if files.pin is not None:
            with _noting(problems, "--pin has users that the log has only in another spelling."):
                check_users(files.pin["user"].drop_nulls(), data.users, "--pin")
            with _noting(problems):
                count_unmatched(files.pin["item"], data.items, "--pin", "item")
            pins = Pins.of(files.pin)
        rules = cls(options, files, Restrictions(options, files.allow, deny), excluded, pins, problems, unmatched)
        with _noting(problems):
            rules.check_leaves_items(model)
        return rules

    def check(self, model: Model) -> None:
        """Refuse the rules that name no file, if they cannot be meant for the `model`."""
        data = model.data
        shop = self.options
        list_length(model, shop.k)
        check_shaping(
            model.pipeline.task,
            data,
            shop.k,
            only=shop.only,
            mix=shop.mix,
            boost=shop.boost,
            not_within=shop.not_within,
        )
        self.restrictions.eligibility(data)
        self.restrictions.ranges(data)
        if shop.who:
            anyone = Request.of(model, np.zeros(1, np.int32), None)
            rows_passing(shop.who, model, anyone, model.target_named(None))
        Restrictions(shop, None, None).check(data.items, data.item_attributes)

    def check_leaves_items(self, model: Model) -> None:
        """Refuse rules that leave the `model` no item to list."""
        data = model.data
        allow = _known(self.restrictions.allow, data.items)
        if allow is not None and allow.is_empty():
            raise InputError("--allow names no item of the model, which leaves every list empty.")
        if not self.restrictions.allowed(data.items, data.item_attributes)[:-1].any():
            raise InputError("No item passes all of the rules together, which leaves every list empty.")

    def known_to(self, model: Model) -> dict[str, pl.Series | pl.DataFrame | None]:
        """`allow`, `deny` and `exclude` with only the `model`'s own ids, for a job that would refuse misspelt ones."""
        data = model.data
        pairs = None if self.excluded is None else self.excluded.table
        if pairs is not None:
            pairs = pairs.filter(data.users.encode(pairs["user"]) != UNKNOWN)
            pairs = pairs.filter(data.items.encode(pairs["item"]) != UNKNOWN)
        return {
            "allow": _known(self.restrictions.allow, data.items),
            "deny": _known(self.restrictions.deny, data.items),
            "exclude": pairs,
        }

    def mix_for(self, message: Ordering) -> dict[str, int]:
        """The `message`'s own mix, or else the shop's, whose shares hold for whatever k the message asks."""
        mix = self.options.mix
        if message.mix or message.only or not mix:
            return message.mix
        if message.k is None:
            return mix
        repeats = round(message.k * mix.get("repeats", 0) / sum(mix.values()))
        return {"repeats": repeats, "new": message.k - repeats}


@contextmanager
def _noting(problems: list[str], wording: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(wording or str(error))


def _known(ids: pl.Series | None, known: Ids) -> pl.Series | None:
    return None if ids is None else ids.filter(known.encode(ids) != UNKNOWN)


def _unknown(ids: pl.Series, known: Ids) -> pl.Series:
    return ids.filter(known.encode(ids) == UNKNOWN).unique(maintain_order=True)


def _respelt(table: pl.DataFrame, column: str, known: Ids) -> pl.DataFrame:
    """The `table`, with its rows once more for each `known` id that an unknown one in the `column` may stand for."""
    unknown = _unknown(table[column], known)
    if unknown.is_empty():
        return table
    given = pl.DataFrame({"given": id_keys(unknown), "loose": loose_keys(unknown)})
    meant = pl.DataFrame({"meant": id_keys(known.values), "loose": loose_keys(known.values)})
    spellings = given.join(meant, on="loose").drop("loose")
    if len(unknown) == table[column].n_unique():  # beside ids that match, one with a suffix is another product
        spellings = spellings.vstack(pl.DataFrame(find_affixed(unknown, known), spellings.schema, orient="row"))
    table = table.with_columns(id_keys(table[column]))
    again = table.join(spellings, left_on=column, right_on="given").with_columns(pl.col("meant").alias(column))
    return table.vstack(again.drop("meant"))
