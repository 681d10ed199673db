"""The order of work in a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.model.head import MODEL, Head
from nextpick.model.model import Model
from nextpick.model.pipeline import Pipeline
from nextpick.model.summary import Summary
from nextpick.rankers import Examples, Job, Ranker, Scorer
from nextpick.recipes import Recipe
from nextpick.runtime.executor import distribute, single_threaded_blas
from nextpick.runtime.progress import stage, track
from nextpick.tasks.base import ANY, Task
from nextpick.train.collecting import collect
from nextpick.train.plan import Plan
from nextpick.train.sampling import CONTEXT_SHARE, ITEMS, QUERIES, Key
from nextpick.train.validation import Verdict, judge, score_validation

Jobs = list[tuple[Ranker, Job]]
Work = Callable[[], Scorer]
_MAX_SEASON_NOTES = 12


def train(data: Dataset, task: Task, recipe: Recipe, seed: int) -> Model:
    """`task` is bound to `data`."""
    recipe = recipe.as_installed()
    heads, summary = _fit_heads(Plan(data, task, recipe, seed))
    return Model(data, Pipeline.fit_whole(recipe, task, data), heads, task.now(data), summary)


def _fit_heads(plan: Plan) -> tuple[dict[str, Head], Summary]:
    by_rules = dict.fromkeys(plan.task.targets, Head(sets=plan.sets))
    if not plan.recent_folds:
        cause = _one_step_each(plan) or "the log is too small to hold anything out"
        note = f"Note: {cause}. The lists are repeats, then related items."
        return by_rules, Summary(metric=str(plan.metric), notes=[note])
    latest, examples = collect(plan)
    jobs = {target: plan.jobs(examples.pop((target, ITEMS)), rankers) for target, rankers in plan.rankers.items()}
    trained = _train_heads(plan, {target: own for target, own in jobs.items() if own}, examples)
    heads, cuts = by_rules | trained, plan.validation_cuts(bool(trained))
    with stage("Validating"):
        answers = score_validation(latest, cuts, heads, CONTEXT_SHARE)
        plain = score_validation(latest, cuts, heads, 0) if plan.task.known_context(plan.data.schema) else answers
        del latest
        with single_threaded_blas():
            verdicts = {
                t: judge(heads[t], own, plain[t], plan.metric) for t, own in answers.items() if len(own.truth.values)
            }
    heads = by_rules | _refitted(plan, {target: verdict.head for target, verdict in verdicts.items()}, jobs)
    return heads, _summary(plan, len(cuts), verdicts)


def _train_heads(plan: Plan, jobs: dict[str, Jobs], examples: dict[Key, Examples]) -> dict[str, Head]:
    work: dict[str, list[Work]] = {
        target: [partial(ranker.fit, job) for ranker, job in own] for target, own in jobs.items()
    }
    for target in jobs:
        if plan.recipe.nothing and (target, QUERIES) in examples:
            whole = plan.jobs(examples[target, QUERIES], [plan.recipe.nothing])[:1]
            work[target] += [partial(ranker.fit, job) for ranker, job in whole]
    heads, by_rank = {}, plan.recipe.training.blend == "rank"
    for target, scorers in _run(work, "Training rankers").items():
        nothing = scorers.pop() if len(scorers) > len(jobs[target]) else None
        heads[target] = Head(scorers, by_rank=by_rank, sets=plan.sets, nothing=nothing)
    return heads


def _refitted(plan: Plan, heads: dict[str, Head], jobs: dict[str, Jobs]) -> dict[str, Head]:
    # The validated fit has no place in the model if products' seasons differ between its future and the real one.
    anew = plan.final_periods.only != plan.validated_periods.only
    work: dict[str, list[Work]] = {}
    for target, head in heads.items():
        if MODEL not in head.mix or not (anew or plan.recipe.training.refit):
            continue
        for (ranker, job), earlier in zip(jobs[target], head.scorers, strict=True):
            assert job.valid is not None
            rows, usable = job.train | job.valid, plan.usable(job.examples, plan.final_periods)
            whole = replace(job, train=rows, valid=None, seed=job.seed + 1, usable=usable, like=earlier)
            work.setdefault(target, []).append(partial(ranker.fit if anew else ranker.refit, whole))
    fitted = _run(work, "Training again with the latest fold")
    return heads | {target: replace(heads[target], scorers=scorers) for target, scorers in fitted.items()}


def _run(work: dict[str, list[Work]], description: str) -> dict[str, list[Scorer]]:
    """On a cluster, targets and seeds train side by side."""
    every = [each for own in work.values() for each in own]
    if not every:
        return {}
    with stage(description):
        results = distribute(lambda at: every[at](), range(len(every)), threaded=False)
        scorers = iter(list(track(results, "Rankers", len(every))))
    return {target: [next(scorers) for _ in own] for target, own in work.items()}


def _summary(plan: Plan, queries: int, verdicts: dict[str, Verdict]) -> Summary:
    schema = plan.data.schema
    notes = [f"Note: {cause}."] if (cause := _one_step_each(plan)) else []
    for target in plan.task.targets:
        note = verdicts[target].note if target in verdicts else "nothing is held out to judge by, so the rules are used"
        if note:
            notes.append(f"Note{_for(target)}: {note}.")
    if context := plan.task.known_context(schema):
        notes.append(f"Note: the model can also use the next basket's {', '.join(context)}, if --for gives it.")
    seasons = plan.final_periods.notes
    notes += [f"Note: {note}." for note in seasons[:_MAX_SEASON_NOTES]]
    if len(seasons) > _MAX_SEASON_NOTES:
        notes.append(f"Note: there are {len(seasons) - _MAX_SEASON_NOTES} more such spikes.")
    held_out = "each user's last steps (with no calendar, time is held out per user only)"
    if schema.calendar:
        held_out = f"from {np.datetime64(plan.folds[0].now // 60_000, 'm')}".replace("T", " ").removesuffix(" 00:00")
    return Summary(
        metric=str(plan.metric),
        held_out=held_out,
        queries=queries,
        weights=plan.task.targets,
        scores={target: verdict.scores for target, verdict in verdicts.items()},
        recall={target: verdict.recall for target, verdict in verdicts.items()},
        notes=notes,
    )


def _one_step_each(plan: Plan) -> str | None:
    """The sign of a user column that holds receipts or rows."""
    log = plan.data.log
    if (log.first(log.step) != log.last(log.step)).any():
        return None
    column = plan.data.schema.columns.user
    return (
        f"each user has only one {plan.task.step_name}, so there is no next one to learn from "
        f"(if {column!r} is not the customer, name that column with --user-col)"
    )


def _for(target: str) -> str:
    return "" if target == ANY else f" for {target}"
