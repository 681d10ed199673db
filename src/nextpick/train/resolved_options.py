"""From the options of a fit to its task, its recipe and its time budget."""

from collections.abc import Mapping
from pathlib import Path

from nextpick.arguments import RecipeSource
from nextpick.errors import InputError
from nextpick.metrics import Metric
from nextpick.options.fitting import RecommenderOptions, TaskOptions, TrainingOptions
from nextpick.recipes import PRESETS, Recipe, load_recipe
from nextpick.signals import Signal
from nextpick.tasks import make_task
from nextpick.tasks.base import Task
from nextpick.train.planning.budget import TimeBudget


def chosen_task(name: str, options: RecommenderOptions) -> Task:
    """The task of this `name`, with the `options` that are its own. Those that it cannot follow are refused."""
    fields = options.given(TaskOptions)
    if options.k is None and options.metric is not None:
        fields["k"] = Metric.parse(options.metric, Task.model_fields["k"].default).k or None
    task = make_task(name, **fields)
    if task.measure.k > task.k:
        raise InputError(f"The metric {task.measure} needs lists of {task.measure.k}, but k is {task.k}.")
    if options.products and not task.period_length:
        raise InputError(f"--products belongs to --task adoption, not to {task.name}.")
    if options.products and options.item_col:
        raise InputError("Give --item-col for a long log or --products for a wide one, not both.")
    return task


def chosen_recipe(task: str, options: TrainingOptions, signals: Mapping[str, Signal]) -> tuple[Recipe, str | None]:
    """The recipe that the `options` name for a `task`, with further `signals`, and its name if it has one."""
    if options.preset is not None and options.recipe is not None:
        raise InputError('Give a preset or a recipe, not both. A recipe can start with: extends = "best"')
    source = options.recipe or options.preset or "balanced"
    name = Path(source).name if isinstance(source, str | Path) else None
    return as_recipe(source, task).with_signals(signals), name


def chosen_budget(task: str, options: TrainingOptions, signals: Mapping[str, Signal]) -> TimeBudget | None:
    """The `options`' time budget, if any. It picks among the presets for the `task`, unless a recipe is named.

    Each preset gets the further `signals`.
    """
    if options.time_budget is None:
        return None
    presets = PRESETS if options.preset is None and options.recipe is None else ()
    return TimeBudget(options.time_budget, {name: load_recipe(name, task).with_signals(signals) for name in presets})


def as_recipe(source: RecipeSource, task: str) -> Recipe:
    """The recipe for a `task` that a `source` is or names."""
    return source if isinstance(source, Recipe) else load_recipe(source, task)
