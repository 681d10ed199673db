"""The Python interface: tables in, tables out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, cast

import polars as pl

from nextpick import arguments
from nextpick.arguments import RecipeSource
from nextpick.data.account import Account
from nextpick.data.erasure import Erased
from nextpick.data.fit_options import FitOptions
from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError, NextpickError
from nextpick.evaluation.aggregation import by_method_name
from nextpick.evaluation.backtest import Contest, backtest
from nextpick.evaluation.report import Report
from nextpick.inference import jobs
from nextpick.inference.tables import feature_frames
from nextpick.inference.trending import check_has_trends
from nextpick.inference.why import Why
from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList, read_ids
from nextpick.io.reading import Prepared, prepare
from nextpick.live.folding import check_replaceable, tidy
from nextpick.live.following import Follower
from nextpick.live.item_changes import with_item_values
from nextpick.live.journal import Journal
from nextpick.model import store
from nextpick.model.erasures import read_erased
from nextpick.model.info import Info, info_of
from nextpick.model.model import Model
from nextpick.model.summary import SERVED, Summary
from nextpick.options.config import Config
from nextpick.options.evaluating import EvaluateOptions
from nextpick.options.fitting import (
    Changes,
    JournalOption,
    RecommenderOptions,
    RunOptions,
    Sources,
    TaskChoice,
    by_role,
)
from nextpick.options.lists import (
    AudienceOptions,
    HistoryOptions,
    ListOptions,
    RankOptions,
    SimilarOptions,
    TrendingOptions,
    WhyOptions,
)
from nextpick.options.reading import ReadOptions
from nextpick.recipes import Recipe
from nextpick.recipes.writing import as_toml
from nextpick.runtime.executor import has_cluster
from nextpick.runtime.limits import LOG_BYTES
from nextpick.runtime.memory import memory_limit, parse_memory, within_memory
from nextpick.runtime.plugins import PluginNames, import_plugins
from nextpick.runtime.progress import logger
from nextpick.runtime.stored_files import mapping_if_need_be
from nextpick.signals import Signal
from nextpick.tasks.base import Task
from nextpick.train import train
from nextpick.train.migrating import migrate
from nextpick.train.resolved_options import as_recipe, chosen_budget, chosen_recipe, chosen_task
from nextpick.train.saving import roll_back, saved
from nextpick.train.updating import UpdateInputs, updated

Method = TypeVar("Method", bound=Callable[..., Any])


def _within_its_memory(method: Method) -> Method:
    """Batches keep to it too, since their shards run with the settings of the call."""

    @wraps(method)
    def bounded(self: "Recommender", *given: Any, **options: Any) -> Any:
        with within_memory(self.memory):
            return method(self, *given, **options)

    return cast(Method, bounded)


def _tables(events: object, items: object, users: object, forget: object) -> dict[str, object]:
    return {"logs": events, "items": items, "users": users, "forget": forget}


class Recommender:
    """Learns from an event log what each user will want next.

    Args:
        task: "session", "purchase", "basket", "cart", "click" or "adoption".
        signals: Signals of your own to add to the preset or recipe, by name.
        columns: The log's own name for a role, as in `{"user": "CustomerID"}`. It may also hold `time_format`.
        **options: Those of `nextpick fit`, such as `horizon="7d"` or `user_col="CustomerID"`.
    """

    def __init__(
        self,
        task: str,
        *,
        signals: Mapping[str, Signal] | None = None,
        columns: Mapping[str, str | None] | None = None,
        **options: Unpack[arguments.RecommenderArguments],
    ) -> None:
        self._config = Config()
        given = self._config.settled("fit", RecommenderOptions, by_role(columns) | options)
        import_plugins(given.plugin)
        self.task = chosen_task(task, given)
        self.recipe, self._recipe_name = chosen_recipe(task, given, signals or {})
        self.time_budget = chosen_budget(task, given, signals or {})
        self.memory = parse_memory(given.memory)
        self.reading = given.part(ReadOptions)
        self.seed = given.seed
        self._model: Model | None = None
        self._journal: Journal | None = None

    @classmethod
    def from_config(cls, path: str | Path, **options: Unpack[arguments.RecommenderArguments]) -> Self:
        """One that is set up as `nextpick fit --config` would be by the file at `path`. The `options` win over it.

        `fit`, `evaluate` and `update` take their tables and options from the file, and lists follow its rules.
        """
        config = Config.read(path)
        task = config.settled("fit", TaskChoice, {}).task
        recommender = cls(task, **config.settled("fit", RecommenderOptions, options).given())
        recommender._config = config
        return recommender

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
        """What became of the rows and columns of the log that was fitted. A model from format 1 has none."""
        return self.model.summary.account

    @_within_its_memory
    def fit(
        self,
        events: TableSource | None = None,
        items: TableSource | None = None,
        users: TableSource | None = None,
        *,
        forget: IdList | None = None,
        replacing: str | Path | None = None,
    ) -> Self:
        """Train, and score the result on held-out time.

        Args:
            events: The log: a table, a file, a folder, a database query, or a list of those. Only a config spares it.
            items: The catalogue, with the items' attributes.
            users: The users' attributes.
            forget: Users to leave out, now and in later updates. So are those that it has forgotten before.
            replacing: The model folder that it is meant for. Users who are erased there are left out too.
        """
        sources = self._sources("fit", _tables(events, items, users, forget))
        if replacing is not None:
            check_replaceable(replacing, self.reading)
        prepared = self._prepared(self.task, sources, replacing)
        if replacing is not None:
            store.check_room(replacing, LOG_BYTES * len(prepared.data.log))
        recipe, budget_lines = self._within_budget(prepared)
        model = train(prepared.data, prepared.task, recipe, self.seed)
        additions = {"account": prepared.account, "plan": [*budget_lines, *model.summary.plan]}
        self._model = replace(
            model,
            summary=model.summary.model_copy(update=additions),
            options=self._options(),
            erased=prepared.erased,
            last_account=prepared.account,
            readmitted=self._readmitted,
            forgot=sources.forget is not None,
        )
        return self

    @_within_its_memory
    def evaluate(
        self,
        events: TableSource | None = None,
        items: TableSource | None = None,
        users: TableSource | None = None,
        *,
        forget: IdList | None = None,
        beside: Sequence[RecipeSource] | RecipeSource = (),
        **options: Unpack[arguments.EvaluateArguments],
    ) -> Report:
        """Backtest these settings on windows that no choice has seen. No model is kept.

        Args:
            events: The log, as for `fit`.
            items: The catalogue.
            users: The users' attributes.
            forget: Users to leave out.
            beside: Further presets or recipes to fit and score on the same windows.
            **options: Those of `nextpick evaluate`. The shop's rules hold for the baselines too. A dict as `against`
                gives its tables names.
        """
        asked = self._config.settled("evaluate", EvaluateOptions, options)
        sources = self._sources("evaluate", _tables(events, items, users, forget))
        rules = asked.part(ListOptions)
        task = self.task.sized_for(rules.mix)
        rivals = by_method_name([beside] if isinstance(beside, Mapping) else beside, "recipe")
        contest = Contest(
            recipes={name: as_recipe(rival, task.name) for name, rival in rivals.items()},
            seed=self.seed,
            options=asked,
            against=by_method_name(asked.against, "table", taken=rivals),
            rules=rules.model_copy(update={"k": task.k}),
            audience_for=read_ids(asked.audience_for, "item", ReadSpec.said(self.reading)),
        )
        prepared = self._prepared(task, sources, None)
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
        results = backtest(prepared.data, prepared.task, contest, prepared.account)
        return Report(replace(results, caveats=[*caveats, *results.caveats]))

    @_within_its_memory
    def update(
        self,
        events: TableSource | None = None,
        items: TableSource | None = None,
        users: TableSource | None = None,
        forget: IdList | None = None,
        *,
        readmit: IdList | None = None,
        retrain: bool | None = None,
        journal: str | Path | None = None,
        columns: Mapping[str, str | None] | None = None,
        **options: Unpack[arguments.UpdateArguments],
    ) -> Self:
        """Add to the data or erase users, and fit the signals again. The chances are kept calibrated.

        Args:
            events: New events. Those that the model has are skipped.
            items: New or changed rows of the catalogue.
            users: New or changed attributes of users.
            forget: Users to erase. Their rows are left out of every later file.
            readmit: Erased users whose rows may be read again.
            retrain: Whether to train the rankers again too, on the stored log.
            journal: A server's journal, whose events are folded in. `save` then trims it.
            columns: As for a new `Recommender`, where these files differ from those of the fit.
            **options: Those of `nextpick update`. The meanings that it takes as `--events` are `event_meanings` here.
        """
        tables = _tables(events, items, users, forget) | {"readmit": readmit, "retrain": retrain, "journal": journal}
        changes = self._config.settled("update", Changes, tables)
        named = {"events" if name == "event_meanings" else name: value for name, value in options.items()}
        reading = self._config.settled("update", ReadOptions, by_role(columns) | named)
        spec = self.model.data.schema.spec.overridden(reading)
        forgotten = read_ids(changes.forget, "user", spec)
        readmitted = read_ids(changes.readmit, "user", spec)
        self._journal = self._journal if changes.journal is None else Journal(changes.journal, must_exist=True)
        sources = (changes.logs, changes.items, changes.users)
        update = UpdateInputs(
            *sources, forgotten, readmitted, reading, changes.retrain, changes.journal and self._journal
        )
        self._model = updated(self.model, update)
        return self

    def recommend(
        self,
        users: IdList | None = None,
        history: TableSource | None = None,
        **options: Unpack[arguments.ListArguments],
    ) -> pl.DataFrame:
        """A table of `user`, `item`, `rank` and `score`, and `event` where there are several targets.

        `score` is the chance that the user takes the item, whatever the options are.

        Args:
            users: Those to list for. By default, those in `cart` or `history`, or else every known user.
            history: Further events, of new sessions or known users.
            **options: Those of `nextpick recommend`. `holdout` adds the column `held_out`.
        """
        return pl.concat(self.recommend_batches(users, history, **options))

    @_within_its_memory
    def recommend_batches(
        self,
        users: IdList | None = None,
        history: TableSource | None = None,
        **options: Unpack[arguments.ListArguments],
    ) -> Iterator[pl.DataFrame]:
        """Like `recommend`, with the same `users`, `history` and `options`, a few hundred users at a time."""
        return jobs.recommended(self.model, users, history, self._config.settled("recommend", ListOptions, options))

    def rank(
        self, pairs: TableSource, history: TableSource | None = None, **options: Unpack[arguments.RankArguments]
    ) -> pl.DataFrame:
        """The given items in order for each user, with the columns and the scores of `recommend`.

        Args:
            pairs: A table of users and items.
            history: Further events of those users.
            **options: Those of `nextpick rank`. Without `k`, every item that passes the rules is kept.
        """
        return pl.concat(self.rank_batches(pairs, history, **options))

    @_within_its_memory
    def rank_batches(
        self, pairs: TableSource, history: TableSource | None = None, **options: Unpack[arguments.RankArguments]
    ) -> Iterator[pl.DataFrame]:
        """Like `rank`, with the same `pairs`, `history` and `options`, a few hundred users at a time."""
        asked = self._config.settled("rank", RankOptions, options)
        return jobs.ranked(self.model, pairs, history, asked.part(ListOptions))

    @_within_its_memory
    def audience(self, items: IdList | None = None, **options: Unpack[arguments.AudienceArguments]) -> pl.DataFrame:
        """The likeliest users: `item`, `user`, `rank`, `score`, and the `expected_buyers` down to that rank.

        Args:
            items: Each gets an audience. Without them, the items that pass `where` get one together.
            **options: Those of `nextpick audience`. `holdout` adds the column `held_out`.
        """
        return jobs.audience(self.model, items, self._config.settled("audience", AudienceOptions, options))

    @_within_its_memory
    def why(
        self,
        user: str | int,
        item: str | int,
        history: TableSource | None = None,
        **options: Unpack[arguments.WhyArguments],
    ) -> Why:
        """Why an `item` is, or is not, in the list of a `user` with any further `history`, by these `options`."""
        return jobs.explained(self.model, user, item, history, self._config.settled("why", WhyOptions, options))

    @_within_its_memory
    def features(
        self,
        users: IdList | None = None,
        history: TableSource | None = None,
        **options: Unpack[arguments.HistoryArguments],
    ) -> pl.DataFrame:
        """The candidates that `recommend` ranks: `user`, `item`, and a column for each feature.

        The features know all events up to the model's cutoff, so labels for a ranker of your own must come after it.

        Args:
            users: As for `recommend`.
            history: As for `recommend`.
            **options: How to read them, as for `recommend`.
        """
        asked = self._config.settled("recommend", HistoryOptions, options)
        return pl.concat(feature_frames(*jobs.read_request(self.model, users, history, asked.part(ListOptions))))

    def similar(
        self, items: IdList | None = None, k: int | None = None, **options: Unpack[arguments.SimilarArguments]
    ) -> pl.DataFrame:
        """A table of `item`, `similar`, `rank` and `score`. An item that nothing relates to has no rows.

        Args:
            items: Those to list for. By default, all.
            k: The most items in a list. By default, that of the fit.
            **options: Those of `nextpick similar`.
        """
        return pl.concat(self.similar_batches(items, k, **options))

    @_within_its_memory
    def similar_batches(
        self, items: IdList | None = None, k: int | None = None, **options: Unpack[arguments.SimilarArguments]
    ) -> Iterator[pl.DataFrame]:
        """Like `similar`, with the same `items`, `k` and `options`, a few hundred items at a time."""
        asked = self._config.settled("similar", SimilarOptions, {"k": k, **options})
        return jobs.similar(self.model, items, asked.by, asked.part(ListOptions))

    @_within_its_memory
    def trending(
        self, *, journal: str | Path | None = None, **options: Unpack[arguments.TrendingArguments]
    ) -> pl.DataFrame:
        """A table of `item`, `rank` and `score`: what is taken most at the log's end, and above its usual rate.

        Args:
            journal: A server's journal, whose events count too.
            **options: Those of `nextpick trending`.
        """
        asked = self._config.settled("trending", TrendingOptions, options).part(ListOptions)
        where = self._config.settled("trending", JournalOption, {"journal": journal}).journal
        model = self.model.at(asked.at)
        check_has_trends(model.data.schema)
        if where is None:
            return jobs.trending(model, self.model.stream, model.data.items, asked)
        state = Follower(self.model, Journal(where, must_exist=True)).catch_up()
        model = replace(model, data=with_item_values(model.data, state.items, state.item_values))
        return jobs.trending(model, state.stream, state.items, asked)

    @_within_its_memory
    def save(self, path: str | Path) -> None:
        """Save the model in the folder at `path`, which keeps the one that it replaces for `rollback`.

        Users who are erased there are removed from it first.
        """
        self._model = saved(self.model, path)
        if self._journal is not None:
            tidy(self._journal, self.model, path)

    @classmethod
    def load(
        cls,
        path: str | Path,
        plugin: PluginNames = None,
        memory: str | None = None,
        *,
        config: str | Path | None = None,
    ) -> Self:
        """The model in the folder at `path`, with the settings of its fit.

        `plugin` names modules to import first, `memory` is as for a new one, and a `config` as for `from_config`.
        """
        settings = Config.read(config)
        means = settings.settled("recommend", RunOptions, {"plugin": plugin, "memory": memory})
        memory = means.memory
        import_plugins(means.plugin)
        may_map = memory is not None or has_cluster() or store.size_of(path) > memory_limit() // 2
        with within_memory(parse_memory(memory)), mapping_if_need_be(may_map):
            model = Model.load(path)
        options = model.options
        task = model.pipeline.task
        loaded = cls(task.name, recipe=model.pipeline.recipe, memory=memory)
        loaded.task = task
        loaded.seed = options.seed
        loaded.reading = options.reading
        loaded._config = settings
        loaded._model = model
        return loaded

    @staticmethod
    def migrate(path: str | Path, plugin: PluginNames = None, memory: str | None = None) -> bool:
        """Train the model at `path` again on the log that it holds, if it is outdated.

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
        """What held only for one fit's files is not stored."""
        passing = {"query": None, "until": None, "force": False}
        return FitOptions(reading=self.reading.model_copy(update=passing), seed=self.seed)

    def _sources(self, command: str, tables: dict[str, object]) -> Sources:
        if tables["logs"] is None and not self._config.sets(command, "logs"):
            raise InputError(f"{command} needs the events: give them to it, or as logs in a config.")
        return self._config.settled(command, Sources, tables)

    def _prepared(self, task: Task, sources: Sources, replacing: str | Path | None) -> Prepared:
        forget = read_ids(sources.forget, "user", ReadSpec.said(self.reading))
        return prepare(task, self.reading, sources.logs, sources.items, sources.users, self._erased(replacing), forget)

    @property
    def _readmitted(self) -> Erased:
        return Erased() if self._model is None else self._model.readmitted

    def _erased(self, folder: str | Path | None) -> Erased:
        erased = Erased() if self._model is None else self._model.erased
        if folder is not None:
            erased |= Erased(read_erased(folder))
        return erased - self._readmitted

    def _within_budget(self, prepared: Prepared) -> tuple[Recipe, list[str]]:
        if self.time_budget is None:
            return self.recipe, []
        recipe, line = self.time_budget.plan(prepared.data, prepared.task, self.recipe)
        logger.info("%s", line)
        return recipe, [line]
