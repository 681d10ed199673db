"""The order of work in a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from nextpick.data.dataset import Dataset
from nextpick.data.size import Size
from nextpick.model.head import MODEL, Head
from nextpick.model.launches import LaunchRanker
from nextpick.model.model import Model
from nextpick.model.pipeline import Pipeline
from nextpick.model.summary import Summary
from nextpick.rankers import Examples, Scorer
from nextpick.recipes import Recipe
from nextpick.runtime.executor import Starter, background, distribute, has_cluster, one_task, single_threaded_blas
from nextpick.runtime.progress import stage, track
from nextpick.signals import State
from nextpick.signals.running import Running
from nextpick.tasks.base import Task
from nextpick.train.fit_setup import Assignment, FitSetup
from nextpick.train.fold_examples import collect
from nextpick.train.hits import count_hits
from nextpick.train.launches import fit_launch_rankers
from nextpick.train.leaks import without_leaks
from nextpick.train.planning.memory import fitting_in_memory, with_fewer_negatives
from nextpick.train.planning.planner import planned
from nextpick.train.propensity import fit_propensities, newcomers_chance
from nextpick.train.sampling import CONTEXT_SHARE, ITEMS, QUERIES, ExamplesKey
from nextpick.train.summarising import summarise, summarise_untrained
from nextpick.train.validation import ValidationSet, Verdict, judge, score_validation

Fit = Callable[[], Scorer]
Result = TypeVar("Result")
_HIT_QUERIES = 1000


def train(data: Dataset, task: Task, recipe: Recipe, seed: int, earlier: Pipeline | None = None) -> Model:
    """Fit a model.

    Args:
        data: The whole log.
        task: What to predict, already bound to `data`.
        recipe: The signals and rankers.
        seed: Every random draw follows from it.
        earlier: That of the model which this one continues, with the same item codes.
    """
    recipe = recipe.as_installed()
    if task.live and not any(signal.runs for signal in recipe.signals.values()):
        recipe = recipe.model_copy(update={"signals": recipe.signals | {"running": Running(steps=task.live_steps)}})
    recipe, memory_lines = fitting_in_memory(recipe, Size.of(data))
    data, leak_notes = without_leaks(data, task.folds(data, recipe.training.folds + 1))
    with background() as start:
        setup = FitSetup(data, task, recipe, seed)
        launch_rankers = _early(setup, start, partial(_fit_launch_rankers, data, task, seed))
        setup, plan = planned(setup)
        setup, sampling_lines = with_fewer_negatives(setup)
        heads, summary, whole_pipeline = _fit_heads(setup, start, None if earlier is None else earlier.launches_state)
        del setup  # its folds would add to the peak of the last fit
        for_launches = launch_rankers()
        pipeline = whole_pipeline()
    summary = summary.model_copy(
        update={"plan": [*plan, *memory_lines, *sampling_lines, *summary.plan], "notes": [*summary.notes, *leak_notes]}
    )
    heads = {target: replace(head, launch=for_launches[target]) for target, head in heads.items()}
    return Model(data, pipeline, heads, task.now(data), summary)


def _early(setup: FitSetup, start: Starter, work: Callable[[], Result]) -> Callable[[], Result]:
    """What gives the `work`'s result. Where there is room it starts now, to use the cores that others leave idle."""
    return start(work) if setup.fits_at_once > 1 and not has_cluster() else work


def _fit_launch_rankers(data: Dataset, task: Task, seed: int) -> dict[str, LaunchRanker]:
    with stage("Learning who takes new items"):
        return one_task(partial(fit_launch_rankers, data, task, seed))


def _fit_heads(
    setup: FitSetup, start: Starter, kept: dict[str, State] | None
) -> tuple[dict[str, Head], Summary, Callable[[], Pipeline]]:
    """With the heads comes what gives the whole log's pipeline, which continues the states that are `kept`."""
    fit_whole = partial(Pipeline.fit_whole, setup.recipe, setup.task, setup.data, kept)
    by_rules = dict.fromkeys(setup.task.targets, Head(sets=setup.metric.picks_sets))
    if not setup.recent_folds:
        return by_rules, summarise_untrained(setup), fit_whole

    latest_fold, examples, memory_lines = collect(setup)
    whole_pipeline = _early(setup, start, partial(fit_whole, latest_fold.pipeline.checkpoints))
    assignments = {
        target: setup.assignments(examples.pop((target, ITEMS)), rankers) for target, rankers in setup.rankers.items()
    }
    trained = _train_heads(setup, assignments, examples)

    with stage("Learning who comes"):
        propensities = one_task(partial(fit_propensities, setup))
    heads = {
        target: replace(head, propensity=propensities[target].validated)
        for target, head in (by_rules | trained).items()
    }
    cuts = setup.validation_cuts(trained=bool(trained))
    with stage("Validating"):
        validation = score_validation(latest_fold, cuts, heads, CONTEXT_SHARE)
        without_context = validation
        if setup.task.ranks_shown or setup.task.known_context(setup.data.schema):
            without_context = score_validation(latest_fold, cuts, heads, context_share=0)
        verdicts = one_task(partial(_judge_heads, setup, heads, validation, without_context))
        del validation, without_context
        judged = {target: verdict.head for target, verdict in verdicts.items()}
        hits = count_hits(latest_fold, judged, _HIT_QUERIES, setup.derived_seed(0))  # as the fold was cut
        del latest_fold  # its signals would add to the peak of the refit

    heads = by_rules | _refit_heads(setup, judged, assignments)
    newcomers = newcomers_chance(setup.data, setup.task, setup.recent_folds[0])
    served = {
        target: replace(head, propensity=propensities[target].final, newcomers=newcomers)
        for target, head in heads.items()
    }
    summary = summarise(setup, len(cuts), verdicts, hits, served)
    return served, summary.model_copy(update={"plan": memory_lines}), whole_pipeline


def _train_heads(
    setup: FitSetup, assignments: dict[str, list[Assignment]], examples: dict[ExamplesKey, Examples]
) -> dict[str, Head]:
    """A head for each target that has enough to learn from."""
    fits: dict[str, list[Fit]] = {}
    for target, assigned in assignments.items():
        if not assigned:
            continue
        for_nothing = []
        if setup.recipe.nothing and (target, QUERIES) in examples:
            for_nothing = setup.assignments(examples[target, QUERIES], [setup.recipe.nothing])[:1]
        fits[target] = [partial(ranker.fit, job) for ranker, job in assigned + for_nothing]

    heads = {}
    by_rank = setup.recipe.training.blend == "rank"
    for target, scorers in _run(fits, "Training rankers").items():
        nothing = scorers.pop() if len(scorers) > len(assignments[target]) else None
        heads[target] = Head(scorers, by_rank=by_rank, sets=setup.metric.picks_sets, nothing=nothing)
    return heads


def _judge_heads(
    setup: FitSetup,
    heads: dict[str, Head],
    validation: dict[str, ValidationSet],
    without_context: dict[str, ValidationSet],
) -> dict[str, Verdict]:
    """A verdict for each target that has a true item to judge by."""
    with single_threaded_blas():
        return {
            target: judge(head, validation[target], without_context[target], setup.task)
            for target, head in heads.items()
            if len(validation[target].truth.values)
        }


def _refit_heads(setup: FitSetup, heads: dict[str, Head], assignments: dict[str, list[Assignment]]) -> dict[str, Head]:
    """Let the rankers that are served learn from the validation fold too."""
    reusable = setup.final_schedule.can_reuse(setup.validation_schedule)
    if reusable and not setup.recipe.training.refit:
        return heads
    fits: dict[str, list[Fit]] = {}
    for target, head in heads.items():
        if MODEL not in head.mix:
            continue
        fits[target] = []
        for (ranker, job), validated in zip(assignments[target], head.scorers, strict=True):
            assert job.valid is not None
            whole_job = replace(
                job,
                train=job.train | job.valid,
                valid=None,
                seed=job.seed + 1,
                usable=setup.usable(job.examples, setup.final_schedule),
                previous=validated,
            )
            fit = ranker.refit if reusable else ranker.fit
            fits[target].append(partial(fit, whole_job))
    refitted = _run(fits, "Training again with the latest fold")
    return heads | {target: replace(heads[target], scorers=scorers) for target, scorers in refitted.items()}


def _run(fits: dict[str, list[Fit]], description: str) -> dict[str, list[Scorer]]:
    """On a cluster, targets and seeds train side by side."""
    all_fits = [fit for of_target in fits.values() for fit in of_target]
    if not all_fits:
        return {}
    with stage(description):
        # The shards are only numbers, so that the examples travel once, with the function.
        results = distribute(lambda number: all_fits[number](), range(len(all_fits)), threaded=False)
        scorers = iter(list(track(results, "Rankers", len(all_fits))))
    return {target: [next(scorers) for _ in of_target] for target, of_target in fits.items()}
