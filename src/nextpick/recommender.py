"""The Python interface: tables in, tables out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import wraps
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, Unpack, cast

import polars as pl

from nextpick.data.account import Account
from nextpick.data.erasure import Erased
from nextpick.data.options import FitOptions
from nextpick.errors import InputError, NextpickError
from nextpick.evaluation.backtest import Contest, backtest
from nextpick.evaluation.concluding import by_method_name
from nextpick.evaluation.report import Report
from nextpick.inference import jobs
from nextpick.inference.options import (
    Conditions,
    ItemArguments,
    ListArguments,
    ListOptions,
    RuleArguments,
    as_conditions,
)
from nextpick.inference.relations import By
from nextpick.inference.shaping import Only
from nextpick.inference.tables import feature_frames
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.reading import Names, Prepared, given_columns, prepare
from nextpick.metrics import Metric
from nextpick.model import store
from nextpick.model.info import Info, info_of
from nextpick.model.model import Model
from nextpick.model.summary import SERVED, Summary
from nextpick.recipes import PRESETS, Recipe, load_recipe
from nextpick.recipes.writing import as_toml
from nextpick.runtime.executor import has_cluster
from nextpick.runtime.limits import LOG_BYTES
from nextpick.runtime.memory import memory_limit, parse_memory, within_memory
from nextpick.runtime.plugins import PluginNames, import_plugins
from nextpick.runtime.progress import logger
from nextpick.runtime.stored_files import mapping_if_need_be
from nextpick.signals import Signal
from nextpick.tasks import make_task
from nextpick.tasks.base import Task
from nextpick.train import train
from nextpick.train.keeping import roll_back, saved
from nextpick.train.migrating import migrate
from nextpick.train.planning.budget import TimeBudget
from nextpick.train.updating import Update, updated

Decimal = Literal[".", ","] | None
RecipeSource = str | Path | Mapping[str, Any] | Recipe
Method = TypeVar("Method", bound=Callable[..., Any])


def _within_its_memory(method: Method) -> Method:
    """Batches keep to it too, since their shards run with the settings of the call."""

    @wraps(method)
    def bounded(self: "Recommender", *arguments: Any, **options: Any) -> Any:
        with within_memory(self.memory):
            return method(self, *arguments, **options)

    return cast(Method, bounded)


def _as_recipe(source: RecipeSource, task: str) -> Recipe:
    return source if isinstance(source, Recipe) else load_recipe(source, task)


class Recommender:
    """Learns from an event log what each user will want next.

    The arguments are those of `nextpick fit`.

    Args:
        task: "session", "purchase", "basket", "cart" or "adoption".
        k: The length of a list.
        horizon: How far ahead a purchase counts, such as "7d".
        period: The period of an adoption, such as "1mo".
        targets: The events to predict, with their weights.
        metric: What to choose the model by, such as "map@12". With "f1", lists are sets.
        only: List only items that the user has had, or has not.
        preset: "fast", "balanced" or "best".
        recipe: In place of a preset: a name, a file or a dict.
        time_budget: About how long a fit may take, such as "10min". It picks a preset and scales it, or cuts the
            preset or recipe that is given.
        memory: A ceiling on the memory that its work takes, such as "4GB". By default, what the machine has.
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
        only: Only = None,
        preset: str | None = None,
        recipe: RecipeSource | None = None,
        time_budget: str | None = None,
        memory: str | None = None,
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
        measure = self.task.measure
        if measure.k > self.task.k:
            raise InputError(f"The metric {measure} needs lists of {measure.k}, but k is {self.task.k}.")
        if preset is not None and recipe is not None:
            raise InputError('Give a preset or a recipe, not both. A recipe can start with: extends = "best"')
        if preset not in (None, *PRESETS):
            raise InputError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
        source = recipe or preset or "balanced"
        self.recipe = _as_recipe(source, task).with_signals(signals or {})
        self._recipe_name = Path(source).name if isinstance(source, str | Path) else None
        self.time_budget = None
        if time_budget is not None:
            presets = PRESETS if preset is None and recipe is None else ()
            choices = {name: load_recipe(name, task).with_signals(signals or {}) for name in presets}
            self.time_budget = TimeBudget(time_budget, choices)
        self.memory = parse_memory(memory)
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
    def id(self) -> str | None:
        """What `info` and a server call the model. It has none between a fit or an update and the next `save`."""
        return self.model.id

    @property
    def plan(self) -> str:
        """The recipe that was fitted, as TOML. It leaves nothing to choose, and repeats the fit on the same log."""
        return as_toml(self.model.pipeline.recipe)

    @property
    def account(self) -> Account | None:
        """What became of the rows and columns of the log that was fitted. Models of format 1 have none."""
        return self.model.summary.account

    @_within_its_memory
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
        if replacing is not None:
            store.check_room(replacing, LOG_BYTES * len(prepared.data.log))
        recipe, budget_lines = self._within_budget(prepared)
        model = train(prepared.data, prepared.task, recipe, self.seed)
        additions = {"account": prepared.account, "plan": [*budget_lines, *model.summary.plan]}
        self._model = replace(
            model,
            summary=model.summary.model_copy(update=additions),
            options=options,
            erased=prepared.erased,
            readmitted=self._readmitted,
            forgot=forget is not None,
        )
        return self

    @_within_its_memory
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
        against: Sequence[TableSource] | Mapping[str, TableSource] | TableSource = (),
        beside: Sequence[RecipeSource] | RecipeSource = (),
        seeds: int = 1,
        margin: str | None = None,
        audience: int | None = None,
        audience_for: IdList | None = None,
        **rules: Unpack[RuleArguments],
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
            against: Other systems' lists, each with the date on which it was made. A dict gives them names.
            beside: Further presets or recipes to fit and score on the same windows.
            seeds: Fit each with so many seeds, and widen the intervals by their spread.
            margin: The catalogue's column with the profit on a unit.
            audience: Also score audiences of so many users.
            audience_for: The items that get one. By default, the 200 best sellers.
            **rules: `allow`, `deny`, `where`, `max_per`, `eligible`, `exclude`, `mix`, `boost` and `not_within`, as for
                `recommend`. They hold for the baselines too.
        """
        if others := rules.keys() - RuleArguments.__annotations__.keys():
            raise TypeError(f"evaluate takes no argument {min(others)!r}.")
        task = self.task.sized_for(rules.get("mix"))
        rivals = by_method_name([beside] if isinstance(beside, Mapping) else beside, "recipe")
        contest = Contest(
            recipes={name: _as_recipe(own, task.name) for name, own in rivals.items()},
            seed=self.seed,
            seeds=seeds,
            against=by_method_name(against, "table", taken=rivals),
            rules=ListOptions(k=task.k, **rules),
            margin=margin,
            audience=audience,
            audience_for=read_ids(audience_for, "item", self.columns),
            folds=folds,
            cutoff=cutoff,
            sample_ids=sample_ids,
        )
        prepared = prepare(task, self._options(), events, items, users, self._erased(None), self._forgotten(forget))
        recipe, caveats = self._within_budget(prepared)
        if rivals and not caveats and self._recipe_name:
            caveats = [f"Of the recipes, {self._recipe_name} is the one that is judged, under the name {SERVED}."]
        recipes = {SERVED: recipe, **contest.recipes}
        if self.time_budget is not None:
            only_cutting = replace(self.time_budget, presets={})
            for name, rival in contest.recipes.items():
                recipes[name], line = only_cutting.plan(prepared.data, prepared.task, rival)
                caveats.append(f"{name}: {line}")
        contest = replace(contest, recipes=recipes)
        findings = backtest(prepared.data, prepared.task, contest, prepared.account)
        return Report(replace(findings, caveats=[*caveats, *findings.caveats]))

    @_within_its_memory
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
        forgotten = read_ids(forget, "user", reading)
        readmitted = read_ids(readmit, "user", reading)
        self._model = updated(self.model, Update(events, items, users, forgotten, readmitted, given, all_dates, force))
        return self

    def recommend(
        self, users: IdList | None = None, history: TableSource | None = None, **options: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """A table of `user`, `item`, `rank` and `score`, and `event` where there are several targets.

        `score` is the chance that the user takes the item, whatever the options are.

        Args:
            users: Those to list for. By default, those in `cart` or `history`, or else every known user.
            history: Further events, of new sessions or known users.
            **options: `cart`, `k`, `allow`, `deny`, `where`, `max_per`, `eligible`, `exclude`, `only`, `mix`, `boost`,
                `not_within`, `with_`, `comes`, `explain`, `holdout`, `holdout_seed` and `encoding`, as the flags of
                `nextpick recommend`.
        """
        return pl.concat(self.recommend_batches(users, history, **options))

    @_within_its_memory
    def recommend_batches(
        self, users: IdList | None = None, history: TableSource | None = None, **options: Unpack[ListArguments]
    ) -> Iterator[pl.DataFrame]:
        """Like `recommend`, with the same arguments, a few hundred users at a time."""
        return jobs.recommended(self.model, users, history, ListOptions(**options))

    def rank(
        self, pairs: TableSource, history: TableSource | None = None, **options: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """The given items in order for each user, with the columns and the scores of `recommend`.

        Args:
            pairs: A table of users and items.
            history: Further events of those users.
            **options: As for `recommend`, but for `explain`. Without `k`, every item that passes the rules is kept.
        """
        return pl.concat(self.rank_batches(pairs, history, **options))

    @_within_its_memory
    def rank_batches(
        self, pairs: TableSource, history: TableSource | None = None, **options: Unpack[ListArguments]
    ) -> Iterator[pl.DataFrame]:
        """Like `rank`, with the same arguments, a few hundred users at a time."""
        return jobs.ranked(self.model, pairs, history, ListOptions(**options))

    @_within_its_memory
    def audience(
        self,
        items: IdList | None = None,
        *,
        where: Conditions = (),
        k: int = 100,
        who: Conditions = (),
        event: str | None = None,
        deny: IdList | None = None,
        eligible: Conditions = (),
        exclude: TableSource | None = None,
        only: Only = None,
        not_within: str | None = None,
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """The likeliest users: `item`, `user`, `rank`, `score`, and the `expected_buyers` down to that rank.

        Args:
            items: Each gets an audience.
            where: In place of `items`: conditions on item attributes, for one audience of any item that passes.
            k: The number of users in an audience.
            who: Conditions on the users' attributes, like "age>=18".
            event: The target whose chance counts. By default, the heaviest.
            deny: Items that do not count.
            eligible: As for `recommend`.
            exclude: A table of users, and items for which they must not be picked.
            only: "repeats" for users who have had the item, or "new" for the others.
            not_within: Leave out users who had the item this lately, like "30d".
            encoding: That of the given files, if they are not Unicode.
        """
        options = ListOptions(
            where=as_conditions(where),
            deny=deny,
            eligible=eligible,
            exclude=exclude,
            only=only,
            not_within=not_within,
            encoding=encoding,
        )
        return jobs.audience(self.model, items, k, as_conditions(who), event, options)

    @_within_its_memory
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
        columns = ListOptions(encoding=encoding).columns(self.model)
        return pl.concat(feature_frames(*jobs.read_request(self.model, users, history, columns)))

    def similar(
        self,
        items: IdList | None = None,
        k: int | None = None,
        *,
        by: By | None = None,
        **rules: Unpack[ItemArguments],
    ) -> pl.DataFrame:
        """A table of `item`, `similar`, `rank` and `score`. An item that nothing relates to has no rows.

        Args:
            items: Those to list for. By default, all.
            k: The most items in a list. By default, that of the fit.
            by: "alike" for substitutes, "together" for the same basket, or "next" for what is bought later.
                By default, the model's signals vote.
            **rules: `allow`, `deny`, `where`, `max_per`, `with_` and `encoding`, as for `recommend`.
        """
        return pl.concat(self.similar_batches(items, k, by=by, **rules))

    @_within_its_memory
    def similar_batches(
        self,
        items: IdList | None = None,
        k: int | None = None,
        *,
        by: By | None = None,
        **rules: Unpack[ItemArguments],
    ) -> Iterator[pl.DataFrame]:
        """Like `similar`, with the same arguments, a few hundred items at a time."""
        if others := rules.keys() - ItemArguments.__annotations__.keys():
            raise TypeError(f"similar takes no argument {min(others)!r}.")
        return jobs.similar(self.model, items, by, ListOptions(k=k, **rules))

    @_within_its_memory
    def save(self, path: str | Path) -> None:
        """Save the model in the folder at `path`, which keeps the one that it replaces for `rollback`.

        Users who are erased there are removed from it first.
        """
        self._model = saved(self.model, path)

    @classmethod
    def load(cls, path: str | Path, plugin: PluginNames = None, memory: str | None = None) -> Self:
        """The model in the folder at `path`, with the settings of its fit.

        `plugin` names modules to import first, and `memory` is as for a new one.
        """
        import_plugins(plugin)
        may_map = memory is not None or has_cluster() or store.size_of(path) > memory_limit() // 2
        with within_memory(parse_memory(memory)), mapping_if_need_be(may_map):
            model = Model.load(path)
        options = model.options
        task = model.pipeline.task
        loaded = cls(
            task.name, recipe=model.pipeline.recipe, memory=memory, all_dates=options.all_dates, seed=options.seed
        )
        loaded.task = task
        loaded.columns = options.columns
        loaded._model = model
        return loaded

    @staticmethod
    def migrate(path: str | Path, plugin: PluginNames = None, memory: str | None = None) -> bool:
        """Train the model at `path` again on the log that it holds, if it is outdated or its scores are no chances.

        Returns whether it did. `plugin` names modules to import first, and `memory` is as for a new one.
        """
        import_plugins(plugin)
        with within_memory(parse_memory(memory)):
            return migrate(path)

    @staticmethod
    def info(path: str | Path) -> Info:
        """The id, cutoff, recipe, sizes and scores of the model at `path`. Print it for what `nextpick info` shows."""
        return info_of(path)

    @staticmethod
    def rollback(path: str | Path, plugin: PluginNames = None, memory: str | None = None) -> str:
        """Return to the previous model at `path`, and give its id. The one that it replaces becomes the previous one.

        `plugin` names modules to import first, and `memory` is as for a new one.
        """
        import_plugins(plugin)
        with within_memory(parse_memory(memory)):
            return roll_back(path)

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
        return read_ids(forget, "user", self.columns)

    def _within_budget(self, prepared: Prepared) -> tuple[Recipe, list[str]]:
        if self.time_budget is None:
            return self.recipe, []
        recipe, line = self.time_budget.plan(prepared.data, prepared.task, self.recipe)
        logger.info("%s", line)
        return recipe, [line]

    def _check_products(self) -> None:
        if self.columns.products and not self.task.period_length:
            raise InputError(f"--products belongs to --task adoption, not to {self.task.name}.")
        if self.columns.products and self.columns.item:
            raise InputError("Give --item-col for a long log or --products for a wide one, not both.")
