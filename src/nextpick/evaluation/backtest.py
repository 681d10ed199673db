"""The order of work in a backtest: for each window, whole fits on what came before it, and then their scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.data.ids import UNKNOWN
from nextpick.errors import InputError
from nextpick.evaluation import breakdowns
from nextpick.evaluation.accumulators import CANDIDATES, Accumulator, MetricParts
from nextpick.evaluation.aggregation import concluded, summed
from nextpick.evaluation.audiences import audience_accumulator
from nextpick.evaluation.data_profile import data_profile
from nextpick.evaluation.incumbents import Incumbent
from nextpick.evaluation.paired_comparison import compare
from nextpick.evaluation.results import Backtest, Sample, WindowHits
from nextpick.evaluation.samples import anonymous, samples
from nextpick.evaluation.scope import task_scope
from nextpick.evaluation.splits import Grouping, groupings
from nextpick.evaluation.window_fit import WindowFit, unit_amounts
from nextpick.evaluation.windows import past_of, windows
from nextpick.inference.audience import audience_size
from nextpick.inference.filters import Restrictions
from nextpick.inference.shaping import check_shaping
from nextpick.io.files.sources import TableSource
from nextpick.io.id_variants import count_unmatched
from nextpick.kernels.arrays import Array
from nextpick.model.model import Model
from nextpick.model.pipeline import shards_of
from nextpick.model.summary import BASELINES, SERVED
from nextpick.options.evaluating import BacktestOptions
from nextpick.options.lists import ListOptions, ShopRules
from nextpick.recipes import Recipe
from nextpick.runtime.progress import stage
from nextpick.tasks.adoption import Adoption
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Cuts, Fold
from nextpick.train import train
from nextpick.train.fitted_fold import FittedFold, cut_queries
from nextpick.train.hits import count_hits
from nextpick.train.importance import family_shares, feature_shares, mean_shares
from nextpick.train.leaks import without_leaks

MAX_QUERIES = 200_000  # a window; more would not narrow the intervals enough to pay for the time
MAX_SEEDS = 100
_HIT_QUERIES = 20_000
_TOO_SHORT = "The log is too short to hold a window out and still learn from what is before it."


@dataclass(frozen=True)
class Contest:
    """What is judged, beside what, and how.

    Attributes:
        recipes: By name. The first is named `SERVED`, and is the one that is judged.
        seed: The first of the fits' seeds.
        options: The windows, and what else is scored.
        against: Other systems' lists, by name.
        rules: The shop's, with the length of a list.
        audience_for: The ids of the items that get an audience, if they were given.
    """

    recipes: Mapping[str, Recipe]
    seed: int
    options: BacktestOptions
    against: Mapping[str, TableSource]
    rules: ListOptions
    audience_for: pl.Series | None

    def __post_init__(self) -> None:
        options = self.options
        if not 1 <= options.seeds <= MAX_SEEDS:
            raise InputError(f"--seeds must be a count between 1 and {MAX_SEEDS}, not {options.seeds}.")
        if options.audience is None and self.audience_for is not None:
            raise InputError("--audience-for needs the size of an audience, as in --audience 200.")
        if options.audience is not None:
            audience_size(options.audience)

    @property
    def caveats(self) -> list[str]:
        """Which of the shop's rules apply, and to whom."""
        rules = self.rules.given(ShopRules)
        names = [name for name, rule in rules.items() if not isinstance(rule, tuple | dict) or rule]
        if not names:
            return []
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in names)
        exempt = f", but not {', '.join(self.against)}" if self.against else ""
        return [f"The shop's rules ({flags}) bind the model and the simple rules{exempt}."]


@dataclass(frozen=True)
class _Trial:
    """All that is kept of one window's models."""

    fold: Fold
    accumulator: Accumulator
    audiences: Accumulator | None
    hits: WindowHits
    importance: dict[str, float]
    notes: list[str]
    caveats: list[str]
    samples: list[Sample]


def backtest(data: Dataset, task: Task, contest: Contest, account: Account) -> Backtest:
    """Fit before each window, and compare the model with the alternatives on it.

    Args:
        data: The whole log.
        task: What to predict, already bound to `data`.
        contest: The recipes, the alternatives and the windows.
        account: What was read of the log, for the report.
    """
    folds, caveats = windows(data, task, contest.options.folds, contest.options.cutoff)
    data, leak_notes = without_leaks(data, folds)  # a window's own fit cannot see where the export ended
    referee = _Referee.of(data, task, contest, folds)
    trials = referee.trials(folds)
    accumulators = [trial.accumulator for trial in reversed(trials)]
    results = concluded(accumulators, task_scope(task, data.schema), str(task.measure), leak_notes)
    if results is None:
        raise InputError(f"{_TOO_SHORT} Give a longer log, a shorter --horizon or --period, or a later --cutoff.")
    notes = results.notes
    caveats += results.caveats
    caveats += contest.caveats
    caveats += [caveat for incumbent in referee.incumbents.values() for caveat in incumbent.caveats]
    if referee.incumbents and (task.only or task.takes_cart or isinstance(task, Adoption)):
        caveats.append(f"Items that do not count here stay in the lists of {', '.join(referee.incumbents)}, as misses.")
    caveats += [caveat for trial in reversed(trials) for caveat in trial.caveats]
    if contest.options.folds and len(results.folds) < contest.options.folds:
        caveats.append(
            f"The log has room for {len(results.folds)} of the {contest.options.folds} windows that were asked for."
        )
    if not data.schema.calendar:
        notes.append("The log has no calendar, so time is held out per user only: other users' later events are seen.")
    if contest.options.seeds > 1:
        notes.append(f"Scores and gains are means over {contest.options.seeds} seeds. All else comes from the first.")
    notes += [note for trial in reversed(trials) for note in trial.notes]

    recipe = contest.recipes[SERVED]
    recipe = recipe.model_copy(update={"signals": recipe.possible_signals})  # each window has its own plan
    sums = summed(accumulators)
    list_count = len(task.targets) * sum(len(window.user) for window in accumulators)
    features = mean_shares([trial.importance for trial in trials])
    audiences = [trial.audiences for trial in trials if trial.audiences]
    audience_scores = compare("Audiences", audiences, task.targets) if audiences else None
    if audiences and audience_scores is None:
        caveats.append("Nobody bought the audiences' items in the windows, so the audiences have no score.")
    if contest.options.margin is not None and results.takings[SERVED].margin is None:
        caveats.append("There is no margin to show: the target is no purchase, or no item that was bought has one.")
    return Backtest(
        **vars(replace(results, caveats=caveats)),
        task=task.name,
        best_baseline=max(BASELINES, key=results.overall.scores.__getitem__),
        ranked=bool(features),
        audiences=audience_scores,
        audience_size=contest.options.audience,
        splits=[grouping.split(sums, task.targets) for grouping in referee.groupings],
        candidate_recall=breakdowns.recall(sums, CANDIDATES),
        sources=breakdowns.sources(sums, recipe, list_count),
        families=family_shares(features, recipe),
        features=features,
        calibration=breakdowns.calibration(sums),
        hits=[trial.hits for trial in reversed(trials)],
        story=data_profile(data, [trial.fold for trial in trials], account),
        samples=trials[0].samples if contest.options.sample_ids else anonymous(trials[0].samples, results.scope.query),
    )


def fit_before(data: Dataset, task: Task, recipe: Recipe, seed: int, fold: Fold) -> Model | None:
    """The model that `fit` would have made at the `fold`'s start, or None if it would have refused so short a log.

    It is of a `task` on the `data`, with this `recipe` and `seed`.
    """
    try:
        task, past = task.bind(past_of(data, fold))
    except InputError:
        return None
    return train(past, task, recipe, seed)


@dataclass(frozen=True)
class _Referee:
    """Runs a contest. One model is in memory at a time."""

    data: Dataset
    task: Task
    contest: Contest
    incumbents: dict[str, Incumbent]
    audience_items: Array | None
    groupings: list[Grouping]

    @classmethod
    def of(cls, data: Dataset, task: Task, contest: Contest, folds: list[Fold]) -> "_Referee":
        """What can be refused without a fit is refused now."""
        for recipe in contest.recipes.values():
            recipe.as_installed()
        if contest.options.margin is not None:
            unit_amounts(data.item_attributes, contest.options.margin)
        rules = contest.rules
        Restrictions.read(rules, data.schema.spec).check(data.items, data.item_attributes)
        check_shaping(task, data, rules.k, mix=rules.mix, boost=rules.boost, not_within=rules.not_within)
        incumbents = {
            name: Incumbent.read(name, source, data, task, len(folds)) for name, source in contest.against.items()
        }
        items = None
        if contest.audience_for is not None:
            count_unmatched(contest.audience_for, data.items, "--audience-for", "item")
            items = np.setdiff1d(data.items.encode(contest.audience_for), np.int32(UNKNOWN))
            if not len(items):
                raise InputError(f"--audience-for names no item of the log, which has {data.items.values[0]!r}.")
        return cls(data, task, contest, incumbents, items, groupings(data, contest.options.split_by))

    def trials(self, folds: list[Fold]) -> list[_Trial]:
        """Latest first, for the windows that have queries and enough before them. Only the latest has samples."""
        names = [
            f"From {format_time(fold.now)}" if self.data.schema.calendar else f"Window {len(folds) - number}"
            for number, fold in enumerate(folds)
        ]
        caveats = list(map(self._caveats_on_incumbents, names, folds))
        trials: list[_Trial] = []
        for number, (name, fold) in enumerate(zip(names, folds, strict=True)):
            with stage(f"Window {number + 1} of {len(folds)}"):
                trial = self._trial(name, fold, with_samples=not trials)
                if trial:
                    accumulator = self._with_other_fits(trial.accumulator, fold)
                    trials.append(replace(trial, accumulator=accumulator, caveats=[*caveats[number], *trial.caveats]))
        return trials

    def _cuts(self, fold: Fold) -> tuple[Cuts, Cuts]:
        """All of the fold's queries, and those that are scored."""
        every = self.task.cuts(self.data, fold, per_user=1, seed=self.contest.seed)
        return every, every.sample(MAX_QUERIES, self.contest.seed)

    def _caveats_on_incumbents(self, name: str, fold: Fold) -> list[str]:
        if not self.incumbents or not len(cuts := self._cuts(fold)[1]):
            return []
        runs = [cuts[rows] for rows in shards_of(1, cuts.history_lengths(self.data.log))]
        now = np.concatenate([cut_queries(self.data, self.task, fold, run, 0)[0].now for run in runs])
        target = max(self.task.targets, key=self.task.targets.__getitem__)
        return [incumbent.coverage(name, cuts.user, now, target) for incumbent in self.incumbents.values()]

    def _window_fit(self, fold: Fold, recipe: Recipe, seed: int) -> WindowFit | None:
        model = fit_before(self.data, self.task, recipe, seed, fold)
        if model is None:
            return None
        fitted_fold = FittedFold(replace(self.data, schema=model.data.schema), model.pipeline, fold)
        return WindowFit.of(model, fitted_fold, self.contest.rules, self.incumbents, self.contest.options.margin)

    def _trial(self, name: str, fold: Fold, with_samples: bool) -> _Trial | None:
        contest = self.contest
        all_cuts, cuts = self._cuts(fold)
        window_fit = self._window_fit(fold, contest.recipes[SERVED], contest.seed) if len(cuts) else None
        if window_fit is None:
            return None
        model = window_fit.model
        notes = [name + note.removeprefix("Note") for note in model.summary.notes]
        notes += [f"{name}: {line}." for line in model.summary.plan if line.startswith("Plan")]
        caveats = []
        if len(cuts) < len(all_cuts):
            caveats = [f"{name}: all counts and totals are of a random {len(cuts):,} of the {len(all_cuts):,} queries."]
        hits = count_hits(window_fit.fitted_fold, model.heads, _HIT_QUERIES, contest.seed)
        audiences = None
        if contest.options.audience is not None:
            audiences = audience_accumulator(name, window_fit, all_cuts, contest.options.audience, self.audience_items)
        return _Trial(
            fold=fold,
            samples=samples(window_fit, cuts, contest.seed) if with_samples else [],
            accumulator=window_fit.accumulated(name, cuts, self.groupings),
            audiences=audiences,
            hits=WindowHits(name, hits.predicted, hits.real),
            importance=feature_shares(model.heads, self.task.targets),
            notes=notes,
            caveats=caveats,
        )

    def _with_other_fits(self, first: Accumulator, fold: Fold) -> Accumulator:
        """The accumulator of the first recipe and seed, with those of the other recipes and seeds."""
        contest = self.contest
        cuts = self._cuts(fold)[1]

        def accumulator(name: str, offset: int) -> Accumulator:
            if (name, offset) == (SERVED, 0):
                return first
            window_fit = self._window_fit(fold, contest.recipes[name], contest.seed + offset)
            assert window_fit is not None  # the same log was long enough for the first
            return window_fit.accumulated(first.name, cuts)

        parts: MetricParts = {target: {} for target in first.parts}
        sums = dict(first.sums)
        takings = {topic: dict(by_method) for topic, by_method in first.takings.items()}
        for name in contest.recipes:
            by_seed = [accumulator(name, offset) for offset in range(contest.options.seeds)]
            sums |= {(topic, name): values for (topic, method), values in by_seed[0].sums.items() if method == SERVED}
            for topic, by_method in takings.items():
                by_method[name] = by_seed[0].takings[topic][SERVED]
            for target, by_method in parts.items():
                by_method[name] = np.stack([fit.parts[target][SERVED] for fit in by_seed])
        for target, by_method in parts.items():
            by_method |= {method: values for method, values in first.parts[target].items() if method != SERVED}
        return replace(first, parts=parts, sums=sums, takings=takings)
