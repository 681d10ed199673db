"""The order of work in a backtest: for each window, a whole fit on what came before it, and then its score."""

from dataclasses import dataclass, replace
from datetime import date

from nextpick.data.account import Account
from nextpick.data.dataset import Dataset
from nextpick.data.durations import format_time
from nextpick.errors import InputError
from nextpick.evaluation import breakdowns
from nextpick.evaluation.comparing import compare, segments, verdict
from nextpick.evaluation.data_profile import data_profile
from nextpick.evaluation.findings import Comparison, Findings, Sample, WindowHits
from nextpick.evaluation.samples import anonymous, samples
from nextpick.evaluation.tallies import CANDIDATES, METHODS, TRUTH, Sums, Tally, add, tally
from nextpick.evaluation.windows import past_of, windows
from nextpick.model.model import Model
from nextpick.model.summary import BASELINES, SERVED
from nextpick.rankers.base import weighted_total
from nextpick.recipes import Recipe
from nextpick.runtime.progress import stage
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Fold
from nextpick.train import train
from nextpick.train.fit_setup import metric_of
from nextpick.train.fitted_fold import FittedFold
from nextpick.train.hits import count_hits
from nextpick.train.leaks import without_leaks

MAX_QUERIES = 200_000  # a window; more would not narrow the intervals enough to pay for the time
_HIT_QUERIES = 20_000
_TOO_SHORT = "The log is too short to hold a window out and still learn from what is before it."


@dataclass(frozen=True)
class _Trial:
    """All that is kept of one window's model."""

    fold: Fold
    tally: Tally
    hits: WindowHits
    importance: dict[str, float]
    notes: list[str]
    samples: list[Sample]


def backtest(
    data: Dataset,
    task: Task,
    recipe: Recipe,
    seed: int,
    count: int | None,
    cutoff: str | date | None,
    account: Account,
    sample_ids: bool = False,
) -> Findings:
    """Fit before each window, and compare the model with the baselines on it.

    Args:
        data: The whole log.
        task: What to predict, already bound to `data`.
        recipe: The signals and rankers.
        seed: Every random draw follows from it.
        count: How many windows, if not the default.
        cutoff: Where the first window starts. By default, the windows end with the log.
        account: What was read of the log, for the report.
        sample_ids: Show the sample users under their ids, not under numbers.
    """
    folds, notes = windows(data, task, count, cutoff)
    data, leak_notes = without_leaks(data, folds)  # a window's own fit cannot see where the export ended
    notes += leak_notes
    trials = _trials(data, task, recipe, seed, folds)
    tallies = [trial.tally for trial in reversed(trials)]
    overall = compare("Overall", tallies, task.targets) if tallies else None
    if overall is None:
        raise InputError(f"{_TOO_SHORT} Give a longer log, a shorter --horizon or --period, or a later --cutoff.")
    by_window = _by_window(tallies, task)
    if count and len(by_window) < count:
        notes.append(f"The log has room for {len(by_window)} of the {count} windows that were asked for.")
    if not data.schema.calendar:
        notes.append("The log has no calendar, so time is held out per user only: other users' later events are seen.")

    recipe = recipe.model_copy(update={"signals": recipe.possible_signals})  # each window has its own plan
    sums: Sums = {}
    for window in tallies:
        add(sums, window.sums)
    list_count = len(task.targets) * sum(len(window.user) for window in tallies)
    baseline = max(BASELINES, key=overall.scores.__getitem__)
    metric = str(metric_of(task))
    outcome, sentences = verdict(overall, by_window, baseline, metric)
    features = breakdowns.shares(weighted_total([trial.importance for trial in trials], [1] * len(trials)))
    return Findings(
        task=task.name,
        metric=metric,
        verdict=sentences,
        outcome=outcome,
        best_baseline=baseline,
        overall=overall,
        folds=by_window,
        segments=segments(tallies, task.targets),
        candidate_recall=breakdowns.recall(sums, CANDIDATES),
        list_recall=breakdowns.recall(sums, SERVED),
        sources=breakdowns.sources(sums, recipe, list_count),
        kinds=breakdowns.kinds(sums),
        reach={name: breakdowns.reach(tallies, name) for name in (*METHODS, TRUTH)},
        families=breakdowns.families(features, recipe),
        features=features,
        calibration=breakdowns.calibration(sums),
        hits=[trial.hits for trial in reversed(trials)],
        story=data_profile(data, [trial.fold for trial in trials], account),
        notes=notes + [note for trial in reversed(trials) for note in trial.notes],
        samples=trials[0].samples if sample_ids else anonymous(trials[0].samples),
    )


def fit_before(data: Dataset, task: Task, recipe: Recipe, seed: int, fold: Fold) -> Model | None:
    """The model that `fit` would have made at the `fold`'s start, or None if it would have refused so short a log.

    `data`, `task`, `recipe` and `seed` are as in `backtest`.
    """
    try:
        task, past = task.bind(past_of(data, fold))
    except InputError:
        return None
    return train(past, task, recipe, seed)


def _by_window(tallies: list[Tally], task: Task) -> list[Comparison]:
    comparisons = [compare(window.name, [window], task.targets) for window in tallies]
    return [comparison for comparison in comparisons if comparison]


def _trials(data: Dataset, task: Task, recipe: Recipe, seed: int, folds: list[Fold]) -> list[_Trial]:
    """Latest first, for the windows that have queries and enough before them. Only the latest has samples."""
    trials: list[_Trial] = []
    for number, fold in enumerate(folds):
        with stage(f"Window {number + 1} of {len(folds)}"):
            name = f"From {format_time(fold.now)}" if data.schema.calendar else f"Window {len(folds) - number}"
            trial = _trial(name, data, task, recipe, seed, fold, with_samples=not trials)
        if trial:
            trials.append(trial)
    return trials


def _trial(
    name: str, data: Dataset, task: Task, recipe: Recipe, seed: int, fold: Fold, with_samples: bool
) -> _Trial | None:
    all_cuts = task.cuts(data, fold, per_user=1, seed=seed)
    if not len(all_cuts):
        return None
    model = fit_before(data, task, recipe, seed, fold)
    if model is None:
        return None
    fitted_fold = FittedFold(replace(data, schema=model.data.schema), model.pipeline, fold)
    cuts = all_cuts.sample(MAX_QUERIES, seed)
    notes = [name + note.removeprefix("Note") for note in model.summary.notes]
    notes += [f"{name}: {line}." for line in model.summary.plan if line.startswith("Plan")]
    if len(cuts) < len(all_cuts):
        notes.append(f"{name}: a random {len(cuts):,} of {len(all_cuts):,} queries were scored.")
    importances = [model.heads[target].importance() for target in task.targets]
    hits = count_hits(fitted_fold, model.heads, _HIT_QUERIES, seed)
    return _Trial(
        fold=fold,
        samples=samples(model, fitted_fold, cuts, seed) if with_samples else [],
        tally=tally(name, model, fitted_fold, cuts, metric_of(task)),
        hits=WindowHits(name, hits.predicted, hits.real),
        importance=weighted_total(importances, list(task.targets.values())),
        notes=notes,
    )
