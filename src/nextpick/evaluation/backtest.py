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
from nextpick.evaluation.findings import Findings, Sample
from nextpick.evaluation.samples import anonymous, samples
from nextpick.evaluation.tallies import BASELINES, CANDIDATES, METHODS, TRUTH, Sums, Tally, add, tally
from nextpick.evaluation.windows import past_of, windows
from nextpick.metrics import Metric
from nextpick.model.model import Model
from nextpick.model.summary import SERVED
from nextpick.rankers.base import weighted_total
from nextpick.recipes import Recipe
from nextpick.runtime.progress import stage
from nextpick.tasks.base import Task
from nextpick.tasks.folds import Fold
from nextpick.train import train
from nextpick.train.fitted_fold import FittedFold

MAX_QUERIES = 200_000  # a window; more would not narrow the intervals enough to pay for the time
_TOO_SHORT = "The log is too short to hold a window out and still learn from what is before it."


@dataclass(frozen=True)
class _Trial:
    """All that is kept of one window's model."""

    fold: Fold
    tally: Tally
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
    """`task` is bound to `data`. The sample users are numbered, unless `sample_ids` asks for their ids."""
    folds, notes = windows(data, task, count, cutoff)
    metric, trials = Metric.parse(task.metric or task.default_metric, task.k), list[_Trial]()
    for at, fold in enumerate(folds):
        with stage(f"Window {at + 1} of {len(folds)}"):
            name = f"From {format_time(fold.now)}" if data.schema.calendar else f"Window {len(folds) - at}"
            if trial := _trial(name, data, task, recipe, seed, fold, metric, sampled=not trials):
                trials.append(trial)
    tallies = [trial.tally for trial in reversed(trials)]
    if not trials or not (overall := compare("Overall", tallies, task.targets)):
        raise InputError(f"{_TOO_SHORT} Give a longer log, a shorter --horizon or --period, or a later --cutoff.")
    by_fold = [own for each in tallies if (own := compare(each.name, [each], task.targets))]
    if count and len(by_fold) < count:
        notes.append(f"The log has room for {len(by_fold)} of the {count} windows that were asked for.")
    if not data.schema.calendar:
        notes.append("The log has no calendar, so time is held out per user only: other users' later events are seen.")
    sums: Sums = {}
    for each in tallies:
        add(sums, each.sums)
    baseline = max(BASELINES, key=overall.scores.__getitem__)
    outcome, sentences = verdict(overall, by_fold, baseline, str(metric))
    features = breakdowns.shares(weighted_total([trial.importance for trial in trials], [1] * len(trials)))
    return Findings(
        task=task.name,
        metric=str(metric),
        verdict=sentences,
        outcome=outcome,
        best_baseline=baseline,
        overall=overall,
        folds=by_fold,
        segments=segments(tallies, task.targets),
        candidate_recall=breakdowns.recall(sums, CANDIDATES),
        list_recall=breakdowns.recall(sums, SERVED),
        sources=breakdowns.sources(sums, recipe, len(task.targets) * sum(len(each.user) for each in tallies)),
        kinds=breakdowns.kinds(sums),
        reach={name: breakdowns.reach(tallies, name) for name in (*METHODS, TRUTH)},
        families=breakdowns.families(features, recipe),
        features=features,
        calibration=breakdowns.calibration(sums),
        story=data_profile(data, [trial.fold for trial in trials], account),
        notes=notes + [note for trial in reversed(trials) for note in trial.notes],
        samples=trials[0].samples if sample_ids else anonymous(trials[0].samples),
    )


def fit_before(data: Dataset, task: Task, recipe: Recipe, seed: int, fold: Fold) -> Model | None:
    """The model that `fit` would have made at the fold's start, or None if it would have refused so short a log."""
    try:
        task, past = task.bind(past_of(data, fold))
    except InputError:
        return None
    return train(past, task, recipe, seed)


def _trial(
    name: str, data: Dataset, task: Task, recipe: Recipe, seed: int, fold: Fold, metric: Metric, sampled: bool
) -> _Trial | None:
    every = task.cuts(data, fold, 1, seed)
    if not len(every) or not (model := fit_before(data, task, recipe, seed, fold)):
        return None
    fitted_fold, cuts = (
        FittedFold(replace(data, schema=model.data.schema), model.pipeline, fold),
        every.sample(MAX_QUERIES, seed),
    )
    notes = [name + note.removeprefix("Note") for note in model.summary.notes]
    if len(cuts) < len(every):
        notes.append(f"{name}: a random {len(cuts):,} of {len(every):,} queries were scored.")
    importance = weighted_total([model.heads[t].importance() for t in task.targets], list(task.targets.values()))
    shown = samples(model, fitted_fold, cuts, seed) if sampled else []
    return _Trial(fold, tally(name, model, fitted_fold, cuts, metric), importance, notes, shown)
