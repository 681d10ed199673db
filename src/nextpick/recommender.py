"""The Python interface: tables in, tables out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import ValidationError

from nextpick.data.account import Account
from nextpick.data.columns import Columns
from nextpick.data.erasure import Erased
from nextpick.data.ids import Ids
from nextpick.data.options import FitOptions
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError, NextpickError
from nextpick.evaluation import backtest
from nextpick.evaluation.report import Report
from nextpick.inference.answering import Inference
from nextpick.inference.filters import Restrictions
from nextpick.inference.request import Request
from nextpick.inference.similar import similar_frames
from nextpick.io.building import extended_dataset
from nextpick.io.cells.ids import check_undamaged, present_ids
from nextpick.io.cells.values import BadValue
from nextpick.io.databases.database import Query, is_url
from nextpick.io.files.sources import TableSource
from nextpick.io.keyed import Key, read_keyed, read_pairs
from nextpick.io.logs.cleaning import Purpose
from nextpick.io.logs.readings import Reading
from nextpick.io.reading import Names, given_columns, prepare, read_log
from nextpick.io.twins import check_users, count_unmatched
from nextpick.metrics import Metric
from nextpick.model import store
from nextpick.model.model import Model
from nextpick.model.summary import Summary
from nextpick.recipes import PRESETS, Recipe, load_recipe
from nextpick.runtime.plugins import PluginNames, import_plugins
from nextpick.runtime.progress import counted, logger
from nextpick.settings import explain_invalid
from nextpick.signals import Signal
from nextpick.tasks import make_task
from nextpick.tasks.base import MAX_K, Task
from nextpick.train import train
from nextpick.train.migrating import migrate
from nextpick.train.updating import Update, saved, updated

IdList = TableSource | Iterable[str | int]  # a table with the id column, or the ids themselves
Decimal = Literal[".", ","] | None


class Recommender:
    """Learns from an event log what each user will want next.

    The arguments are those of `nextpick fit`.

    Args:
        task: "session", "purchase", "basket" or "adoption".
        k: The length of a list.
        horizon: How far ahead a purchase counts, such as "7d".
        period: The period of an adoption, such as "1mo".
        targets: The events to predict, with their weights.
        metric: What to choose the model by, such as "map@12". With "f1", lists are sets.
        only: List only items that the user has had, or has not.
        preset: "fast", "balanced" or "best".
        recipe: In place of a preset: a name, a file or a dict.
        signals: Signals of your own to add to the preset or recipe, by name.
        plugin: Modules or `.py` files to import first, for a recipe that names their kinds.
        columns: The log's own name for a role, as in `{"user": "CustomerID"}`. It may also hold `time_format`.
        features: Further columns of the log to learn from and store.
        products: The 0/1 columns of wide holdings, as in `"ind_*,loan"`.
        guests: User ids that stand for no one customer, or "none".
        header: The columns of a log that has no header.
        encoding: That of text files which are not Unicode.
        decimal: The decimal mark, for numbers like 1.200.
        all_dates: Keep rows that are dated far from the rest.
        force: Take rows that look incomplete.
        seed: The same seed gives the same lists.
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
        recipe: str | Path | Mapping[str, Any] | Recipe | None = None,
        signals: Mapping[str, Signal] | None = None,
        plugin: PluginNames = None,
        columns: Mapping[str, str | None] | None = None,
        features: Names = None,
        products: Names = None,
        guests: Names = None,
        header: Names = None,
        encoding: str | None = None,
        decimal: Decimal = None,
        all_dates: bool = False,
        force: bool = False,
        seed: int = 0,
    ) -> None:
        import_plugins(plugin)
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
        self.columns = given_columns(
            columns,
            features=features,
            products=products,
            guests=guests,
            header=header,
            encoding=encoding,
            decimal=decimal,
        )
        self._check_products()
        self.all_dates = all_dates
        self.force = force
        self.seed = seed
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        """What was fitted or loaded."""
        if self._model is None:
            raise NextpickError("This Recommender is not fitted yet. Call fit, or use Recommender.load.")
        return self._model

    @property
    def summary(self) -> Summary:
        """The scores on held-out time. Print it for the table that `nextpick fit` shows."""
        return self.model.summary

    @property
    def account(self) -> Account | None:
        """What became of the rows and columns of the log that was fitted. Models of format 1 have none."""
        return self.model.summary.account

    def fit(
        self,
        events: TableSource,
        items: TableSource | None = None,
        users: TableSource | None = None,
        *,
        forget: IdList | None = None,
        replacing: str | Path | None = None,
    ) -> Self:
        """Train, and score the result on held-out time.

        Args:
            events: The log: a table, a file, a folder, a database query, or a list of those.
            items: The catalogue, with the items' attributes.
            users: The users' attributes.
            forget: Users to leave out, now and in later updates. So are those that it has forgotten before.
            replacing: The model folder that it is meant for. Users who are erased there are left out too.
        """
        options = self._options()
        prepared = prepare(self.task, options, events, items, users, self._erased(replacing), self._forgotten(forget))
        del events, items, users  # large tables that no caller holds are freed before training
        model = train(prepared.data, prepared.task, self.recipe, self.seed)
        self._model = replace(
            model,
            summary=model.summary.model_copy(update={"account": prepared.account}),
            options=options,
            erased=prepared.erased,
            readmitted=self._readmitted,
            forgot=forget is not None,
        )
        return self

    def evaluate(
        self,
        events: TableSource,
        items: TableSource | None = None,
        users: TableSource | None = None,
        *,
        folds: int | None = None,
        cutoff: str | date | None = None,
        forget: IdList | None = None,
        sample_ids: bool = False,
    ) -> Report:
        """Backtest these settings on windows that no choice has seen. No model is kept.

        Args:
            events: The log, as for `fit`.
            items: The catalogue.
            users: The users' attributes.
            folds: The number of windows: 3 by default, and 1 after a `cutoff`.
            cutoff: Score from this date, and not at the log's end.
            forget: Users to leave out.
            sample_ids: Show the sample users' real ids in the page, and not numbers.
        """
        prepared = prepare(
            self.task, self._options(), events, items, users, self._erased(None), self._forgotten(forget)
        )
        del events, items, users
        findings = backtest(
            prepared.data, prepared.task, self.recipe, self.seed, folds, cutoff, prepared.account, sample_ids
        )
        return Report(findings)

    def update(
        self,
        events: TableSource | None = None,
        items: TableSource | None = None,
        users: TableSource | None = None,
        forget: IdList | None = None,
        *,
        readmit: IdList | None = None,
        columns: Mapping[str, str | None] | None = None,
        products: Names = None,
        guests: Names = None,
        header: Names = None,
        encoding: str | None = None,
        decimal: Decimal = None,
        all_dates: bool = False,
        force: bool = False,
    ) -> Self:
        """Add to the data or erase users, and fit the signals again. The rankers stay as they are.

        Args:
            events: New events. Those that the model has are skipped.
            items: New or changed rows of the catalogue.
            users: New or changed attributes of users.
            forget: Users to erase. Their rows are left out of every later file.
            readmit: Erased users whose rows may be read again.
            columns: As for a new `Recommender`, where these files differ from those of the fit.
            products: Likewise.
            guests: Likewise.
            header: Likewise.
            encoding: Likewise.
            decimal: Likewise.
            all_dates: Keep rows that are dated far from the model's.
            force: Take events that are unlike the model's log.
        """
        given = given_columns(
            columns, products=products, guests=guests, header=header, encoding=encoding, decimal=decimal
        )
        reading = self.model.data.schema.columns.overridden(given)
        forgotten = None if forget is None else self._ids(forget, "user", reading)
        readmitted = None if readmit is None else self._ids(readmit, "user", reading)
        self._model = updated(self.model, Update(events, items, users, forgotten, readmitted, given, all_dates, force))
        return self

    def recommend(
        self,
        users: IdList | None = None,
        history: TableSource | None = None,
        *,
        k: int | None = None,
        allow: IdList | None = None,
        deny: IdList | None = None,
        where: str | Iterable[str] = (),
        max_per: Mapping[str, int] | None = None,
        exclude: TableSource | None = None,
        explain: bool = False,
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """A table of `user`, `item`, `rank` and `score`, and `event` where there are several targets.

        Args:
            users: Those to list for. By default, those in `history`, or else every known user.
            history: Further events, of new sessions or known users.
            k: The length of a list. By default, that of the fit.
            allow: The only items that may be listed.
            deny: Items that may not.
            where: Conditions on the items' attributes, like "price<10".
            max_per: The most items in a list with one value of an attribute, as in `{"brand": 2}`.
            exclude: A table of users, and items that they must not get.
            explain: Add the column `reason`.
            encoding: That of the given files, if they are not Unicode.
        """
        batches = self.recommend_batches(
            users,
            history,
            k=k,
            allow=allow,
            deny=deny,
            where=where,
            max_per=max_per,
            exclude=exclude,
            explain=explain,
            encoding=encoding,
        )
        return pl.concat(batches)

    def recommend_batches(
        self,
        users: IdList | None = None,
        history: TableSource | None = None,
        *,
        k: int | None = None,
        allow: IdList | None = None,
        deny: IdList | None = None,
        where: str | Iterable[str] = (),
        max_per: Mapping[str, int] | None = None,
        exclude: TableSource | None = None,
        explain: bool = False,
        encoding: str | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Like `recommend`, with the same arguments, a few hundred users at a time."""
        k = self._length(k)
        columns = self._reading_columns(encoding)
        model, request = self._request(users, history, columns)
        allowed, denied = (None if ids is None else self._ids(ids, "item", columns) for ids in (allow, deny))
        conditions = (where,) if isinstance(where, str) else tuple(where)
        restrictions = Restrictions(allowed, denied, conditions, max_per or {})
        unmatched = restrictions.check(request.items, model.data.item_attributes)
        excluded = None
        if exclude is not None:
            pairs = read_pairs(exclude, columns)
            check_users(pairs["user"], Ids(request.users), "--exclude")
            unmatched["exclude"] = count_unmatched(pairs["item"], request.items, "--exclude", "item")
            excluded = request.pairs(pairs)
        for option, count in unmatched.items():
            if count:
                logger.info("--%s names %s that the model does not have.", option, counted(count, "item"))
        item_filter = restrictions.item_filter(request.items, model.data.item_attributes)
        return Inference(model, request, k, item_filter, excluded, explain).frames()

    def features(
        self, users: IdList | None = None, history: TableSource | None = None, *, encoding: str | None = None
    ) -> pl.DataFrame:
        """The candidates that `recommend` ranks: `user`, `item`, and a column for each feature.

        The features know all events up to the model's cutoff, so labels for a ranker of your own must come after it.

        Args:
            users: As for `recommend`.
            history: As for `recommend`.
            encoding: That of the given files, if they are not Unicode.
        """
        model, request = self._request(users, history, self._reading_columns(encoding))
        return pl.concat(Inference(model, request, self.task.k, ItemFilter()).feature_frames())

    def similar(self, items: IdList | None = None, k: int | None = None) -> pl.DataFrame:
        """The `k` most related items for each of the `items`, or for all. One that nothing relates to has no rows."""
        return pl.concat(self.similar_batches(items, k))

    def similar_batches(self, items: IdList | None = None, k: int | None = None) -> Iterator[pl.DataFrame]:
        """Like `similar`, with the same arguments, a few hundred items at a time."""
        asked = None if items is None else self._ids(items, "item", self.model.data.schema.columns)
        return similar_frames(self.model, asked, self._length(k), ItemFilter(), None)

    def save(self, path: str | Path) -> None:
        """Create or replace the model in the folder at `path`. Users who are erased there are removed from it first."""
        self._model = saved(self.model, path)

    @classmethod
    def load(cls, path: str | Path, plugin: PluginNames = None) -> Self:
        """The model in the folder at `path`, with the settings of its fit. `plugin` names modules to import first."""
        import_plugins(plugin)
        model = Model.load(path)
        options = model.options
        task = model.pipeline.task
        loaded = cls(task.name, recipe=model.pipeline.recipe, all_dates=options.all_dates, seed=options.seed)
        loaded.task = task
        loaded.columns = options.columns
        loaded._model = model
        return loaded

    @staticmethod
    def migrate(path: str | Path, plugin: PluginNames = None) -> bool:
        """Train the model at `path` again on the log that it holds, if `load` refuses it as outdated.

        Returns whether it did. `plugin` names modules to import first.
        """
        import_plugins(plugin)
        return migrate(path)

    def _options(self) -> FitOptions:
        return FitOptions(columns=self.columns, all_dates=self.all_dates, force=self.force, seed=self.seed)

    @property
    def _readmitted(self) -> Erased:
        return Erased() if self._model is None else self._model.readmitted

    def _erased(self, folder: str | Path | None) -> Erased:
        erased = Erased() if self._model is None else self._model.erased
        if folder is not None:
            erased |= Erased(store.read_erased(folder))
        return erased - self._readmitted

    def _forgotten(self, forget: IdList | None) -> pl.Series | None:
        return None if forget is None else self._ids(forget, "user", self.columns)

    def _reading_columns(self, encoding: str | None) -> Columns:
        return self.model.data.schema.columns.overridden(given_columns(None, encoding=encoding))

    def _length(self, k: int | None) -> int:
        k = self.task.k if k is None else k
        if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
            raise InputError(f"k must be a whole number between 1 and {MAX_K}, not {k}.")
        return k

    def _request(self, users: IdList | None, history: TableSource | None, columns: Columns) -> tuple[Model, Request]:
        """The model to ask, which has the periods and attributes of a wide history, and the request."""
        model = self.model
        asked = None if users is None else self._table(users, "user", columns)
        if isinstance(users, str | Path) and asked is not None and asked.is_empty():
            logger.warning("%s names no user, so there are no lists.", users)
        if history is None:
            request = Request.build(model, asked)
            if unknown := np.count_nonzero(request.codes < 0):
                check_users(request.users, model.data.users, "--for")
                logger.info(
                    "%s of %s users are not in the log, and get the lists of a newcomer.", unknown, len(request.codes)
                )
            return model, request
        reading = read_log(
            history, self.task, columns, Purpose("history", model.data, unused_columns=model.unused_columns)
        )
        for description, count in reading.account.left_out.items():
            logger.info("Of the history, left out %s %s.", counted(count, "row"), description)
        if reading.presence is not None:
            model = self._with_periods(reading)
        return model, Request.build(model, asked, reading)

    def _with_periods(self, reading: Reading) -> Model:
        """A row of zeros has no events, but it has a user, a period and attributes. The history brings the events."""
        without_events = replace(reading, events=reading.events.clear())
        data = extended_dataset(self.model.data, without_events, None, reading.attributes)
        return replace(self.model, data=data, now=max(self.model.now, self.task.now(data)))

    def _with_signals(self, signals: Mapping[str, Signal]) -> Recipe:
        try:
            return Recipe.model_validate({**dict(self.recipe), "signals": {**self.recipe.signals, **signals}})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    def _check_products(self) -> None:
        if self.columns.products and not self.task.period_length:
            raise InputError(f"--products belongs to --task adoption, not to {self.task.name}.")
        if self.columns.products and self.columns.item:
            raise InputError("Give --item-col for a long log or --products for a wide one, not both.")

    def _ids(self, ids: IdList, key: Key, columns: Columns) -> pl.Series:
        return self._table(ids, key, columns, ids_only=True)[key]

    def _table(self, ids: IdList, key: Key, columns: Columns, ids_only: bool = False) -> pl.DataFrame:
        if np.isscalar(ids) and not (isinstance(ids, str) and (is_url(ids) or Path(ids).suffix or Path(ids).exists())):
            raise InputError(f"Give a file, a table or a list of {key}s. For one {key}, write [{ids!r}].")
        if isinstance(ids, str | Path | Query | pl.LazyFrame) or hasattr(ids, "columns"):
            return read_keyed(ids, key, columns, ids_only)
        values = ids if isinstance(ids, pl.Series) else pl.Series(list(ids), strict=False)  # type: ignore[arg-type]
        try:
            values = present_ids(values.cast(pl.String) if values.dtype == pl.Null else values).drop_nulls()
            check_undamaged(values)
        except BadValue as bad:
            raise InputError(f"In the list of {key}s, {bad.value!r} {bad}") from None
        return values.to_frame(key)
