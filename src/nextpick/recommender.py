"""The Python interface: tables in, tables out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import ValidationError

from nextpick.asking import Asking, Request
from nextpick.data.changes import merged
from nextpick.data.columns import Columns
from nextpick.data.database import Query, is_url
from nextpick.data.dataset import Dataset
from nextpick.data.events import read_events
from nextpick.data.limits import check_memory
from nextpick.data.sources import read_parts, stated_rows
from nextpick.data.tables import Source, counting_left_out, read_keyed, read_pairs, stack
from nextpick.data.wide import Panel, is_wide, read_wide
from nextpick.errors import InputError, NextpickError
from nextpick.evaluation import backtest
from nextpick.ids import Ids
from nextpick.metrics import Metric
from nextpick.model import Model
from nextpick.progress import log, stage
from nextpick.recipes import PRESETS, Recipe, load_recipe
from nextpick.report import Report
from nextpick.restrictions import Restrictions
from nextpick.settings import explain_invalid
from nextpick.signals import Signal
from nextpick.similar import similar_frames
from nextpick.summary import Summary
from nextpick.tasks import make_task
from nextpick.tasks.base import MAX_K, Task
from nextpick.train import train
from nextpick.updating import updated

IdList = Source | Iterable[str | int]  # a table with the id column, or the ids themselves


class Recommender:
    """Learns from an event log what each user will want next.

    The arguments are those of `nextpick fit`. `columns` maps a role to the log's own name for it,
    as in `{"user": "CustomerID"}`. `products` names the 0/1 columns of wide holdings, as in `"ind_*,loan"`.
    `signals` adds signals of your own, by name, to the preset or recipe.
    """

    def __init__(
        self,
        task: str,
        *,
        k: int | None = None,
        horizon: str | None = None,
        period: str | None = None,
        targets: Mapping[str, float] | None = None,
        metric: str | None = None,
        only: Literal["repeats", "new"] | None = None,
        preset: str | None = None,
        recipe: str | Path | Recipe | None = None,
        signals: Mapping[str, Signal] | None = None,
        columns: Mapping[str, str | None] | None = None,
        products: str | Iterable[str] | None = None,
        seed: int = 0,
    ) -> None:
        if k is None and metric is not None:
            k = Metric.parse(metric, Task.model_fields["k"].default).k or None
        self.task = make_task(task, k=k, horizon=horizon, period=period, targets=targets, metric=metric, only=only)
        measure = Metric.parse(metric or self.task.default_metric, self.task.k)
        if measure.k > self.task.k:
            raise InputError(f"The metric {measure} needs lists of {measure.k}, but k is {self.task.k}.")
        if preset is not None and recipe is not None:
            raise InputError('Give a preset or a recipe, not both. A recipe can start with: extends = "best"')
        if preset not in (None, *PRESETS):
            raise InputError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
        self.recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe or preset or "balanced", task)
        if signals:
            self.recipe = self._with_signals(signals)
        try:
            self.columns = Columns.model_validate(dict(columns or {}))
        except ValidationError as error:
            raise InputError(f"columns is not valid: {explain_invalid(error)}") from None
        if products is not None:
            self.columns = self._with_products(products.split(",") if isinstance(products, str) else products)
        self.seed = seed
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise NextpickError("This Recommender is not fitted yet. Call fit, or use Recommender.load.")
        return self._model

    @property
    def summary(self) -> Summary:
        """The scores on held-out time. Print it for the table that `nextpick fit` shows."""
        return self.model.summary

    def fit(self, events: Source, items: Source | None = None, users: Source | None = None) -> Self:
        task, data = self.task.bind(self._read(events, items, users))
        del events, items, users  # large tables that no caller holds are freed before training
        self._model = train(data, task, self.recipe, self.seed)
        return self

    def evaluate(
        self,
        events: Source,
        items: Source | None = None,
        users: Source | None = None,
        *,
        folds: int | None = None,
        cutoff: str | date | None = None,
    ) -> Report:
        """Backtest these settings on the log's last windows, or on those from `cutoff`. No model is kept."""
        with counting_left_out() as left_out:
            task, data = self.task.bind(self._read(events, items, users))
        del events, items, users
        return Report(backtest(data, task, self.recipe, self.seed, folds, cutoff, left_out))

    def update(
        self,
        events: Source | None = None,
        items: Source | None = None,
        users: Source | None = None,
        forget: IdList | None = None,
    ) -> Self:
        """Add events, remove the users in `forget`, and fit the signals again. The rankers stay as they are."""
        columns = self.model.data.schema.columns
        frame, _, presence, attributes = (
            (None, None, None, None) if events is None else self._panel(events, self.model.data)
        )
        item_table = None if items is None else read_keyed(items, "item", columns)
        user_table = None if users is None else read_keyed(users, "user", columns)
        forgotten = None if forget is None else self._table(forget, "user")["user"]
        self._model = updated(self.model, frame, item_table, merged(attributes, user_table), forgotten, presence)
        return self

    def recommend(
        self,
        users: IdList | None = None,
        history: Source | None = None,
        *,
        k: int | None = None,
        allow: IdList | None = None,
        deny: IdList | None = None,
        where: str | Iterable[str] = (),
        max_per: Mapping[str, int] | None = None,
        exclude: Source | None = None,
        explain: bool = False,
    ) -> pl.DataFrame:
        """Lists for the given users, for those in `history`, or for every known user.

        `where` has conditions on item attributes, like "price<10". `max_per={"brand": 2}` keeps lists varied.
        `exclude` is a table of users and items that they must not get. `explain` adds the column `reason`.
        """
        batches = self.recommend_batches(
            users, history, k=k, allow=allow, deny=deny, where=where, max_per=max_per, exclude=exclude, explain=explain
        )
        return pl.concat(batches)

    def recommend_batches(
        self,
        users: IdList | None = None,
        history: Source | None = None,
        *,
        k: int | None = None,
        allow: IdList | None = None,
        deny: IdList | None = None,
        where: str | Iterable[str] = (),
        max_per: Mapping[str, int] | None = None,
        exclude: Source | None = None,
        explain: bool = False,
    ) -> Iterator[pl.DataFrame]:
        """Like `recommend`, a few hundred users at a time."""
        model, k = self.model, self._length(k)
        asked, events = None if users is None else self._table(users, "user"), None
        if history is not None:
            events, _, presence, attributes = self._panel(history, model.data)
            if presence is not None:  # a row of zeros has no events, but it has a user, a period and attributes
                data = model.data.with_more(None, None, attributes, presence)  # the history then brings those rows
                model = replace(model, data=data, now=max(model.now, self.task.now(data)))
                asked = Ids().extended(presence["user"]).values.to_frame("user") if asked is None else asked
        request = Request.build(model, asked, events)
        if events is None and (unknown := np.count_nonzero(request.codes < 0)):
            log.info("%s of %s users are not in the log, and get the lists of a newcomer.", unknown, len(request.codes))
        allowed, denied = (None if ids is None else self._table(ids, "item")["item"] for ids in (allow, deny))
        restrictions = Restrictions(
            allowed, denied, (where,) if isinstance(where, str) else tuple(where), max_per or {}
        )
        gate = restrictions.gate(request.items, model.data.item_attributes)
        excluded = None if exclude is None else request.pairs(read_pairs(exclude, model.data.schema.columns))
        return Asking(model, request, k, gate, excluded, explain).frames()

    def similar(self, items: IdList | None = None, k: int | None = None) -> pl.DataFrame:
        """Related items for the given items, or for all. An item that nothing relates to has no rows."""
        return pl.concat(self.similar_batches(items, k))

    def similar_batches(self, items: IdList | None = None, k: int | None = None) -> Iterator[pl.DataFrame]:
        """Like `similar`, a few hundred items at a time."""
        asked = None if items is None else self._table(items, "item")["item"]
        return similar_frames(self.model, asked, self._length(k))

    def save(self, path: str | Path) -> None:
        self.model.save(path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        model = Model.load(path)
        loaded = cls(model.pipeline.task.name, recipe=model.pipeline.recipe)
        loaded.task, loaded._model = model.pipeline.task, model
        return loaded

    def _length(self, k: int | None) -> int:
        k = self.task.k if k is None else k
        if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
            raise InputError(f"k must be a whole number between 1 and {MAX_K}, not {k}.")
        return k

    def _read(self, events: Source, items: Source | None, users: Source | None) -> Dataset:
        check_memory("The log", stated_rows(events))
        with stage("Reading the log"):
            frame, columns, presence, attributes = self._panel(events)
            item_table = None if items is None else read_keyed(items, "item", columns)
            user_table = None if users is None else read_keyed(users, "user", columns)
            if presence is not None:  # a product that no one holds yet is still on offer
                products = frame["item"].dtype.categories.to_frame("item")  # type: ignore[attr-defined]
                if item_table is not None:
                    products = products.filter(Ids().extended(item_table["item"]).encode(products["item"]) < 0)
                item_table = products if item_table is None else stack([item_table, products])
            user_table, period = merged(attributes, user_table), self.task.period_length
            data = Dataset.build(frame, columns, item_table, user_table, period, presence, attributes is not None)
        log.info(f"{len(data.log):,} events, {len(data.users):,} users, {len(data.items):,} items")
        return data

    def _panel(self, events: Source, fitted: Dataset | None = None) -> Panel:
        """A log in either form. Only one that is read in periods can be wide."""
        parts, columns = read_parts(events), self.columns if fitted is None else fitted.schema.columns
        if self.task.period_length and is_wide(parts, columns, training=fitted is None):
            return read_wide(parts, columns, fitted)
        return Panel(*read_events(parts, columns, training=fitted is None))

    def _with_signals(self, signals: Mapping[str, Signal]) -> Recipe:
        try:
            return Recipe.model_validate({**dict(self.recipe), "signals": {**self.recipe.signals, **signals}})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    def _with_products(self, names: Iterable[str]) -> Columns:
        patterns = tuple(name.strip() for name in names if name.strip())
        if not self.task.period_length:
            raise InputError(f"--products belongs to --task adoption, not to {self.task.name}.")
        if self.columns.item:
            raise InputError("Give --item-col for a long log or --products for a wide one, not both.")
        if not patterns:
            raise InputError("--products names no column. Write it like 'ind_*,loan'.")
        return self.columns.model_copy(update={"products": patterns})

    def _table(self, ids: IdList, key: Literal["user", "item"]) -> pl.DataFrame:
        if np.isscalar(ids) and not (isinstance(ids, str) and (is_url(ids) or Path(ids).suffix or Path(ids).exists())):
            raise InputError(f"Give a file, a table or a list of {key}s. For one {key}, write [{ids!r}].")
        if not isinstance(ids, str | Path | Query | pl.LazyFrame) and not hasattr(ids, "columns"):
            values = ids if isinstance(ids, pl.Series) else pl.Series(list(ids), strict=False)  # type: ignore[arg-type]
            return values.drop_nulls().cast(pl.String if values.dtype == pl.Null else values.dtype).to_frame(key)
        return read_keyed(ids, key, self.model.data.schema.columns)
