"""Fit a recipe into the memory and the disk that there are, or refuse it before any signal is fitted."""

import math
from collections.abc import Mapping
from dataclasses import replace

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import matches
from nextpick.data.size import Size
from nextpick.errors import InputError
from nextpick.model.pipeline import memory_need
from nextpick.recipes import Recipe
from nextpick.runtime.limits import LOG_BYTES
from nextpick.runtime.memory import in_gigabytes, limit_for, memory_limit, memory_line, resident_memory, working_memory
from nextpick.runtime.spill import check_disk, memory_for_arrays
from nextpick.signals import Signal
from nextpick.signals.covisit.signal import Covisit
from nextpick.train.fit_setup import FitSetup
from nextpick.train.planning.costs import Workload

_LARGE_CATALOGUE = 100_000  # items, from which a plan makes the tables compact
FEWEST_EVENTS = 200_000  # in a signal's sample
_MOST_EVENTS = 2_000_000_000  # in the snapshot of a signal that takes it whole, as positions in one are int32
_FEWEST_NEGATIVES = 0.1  # of a query's candidates
_SHRINK = 0.8
_WORK_PER_EVENT = 100  # bytes, for a partition and its queries
_LEAST_WORK = 100 * 10**6  # for whole partitions
_PASSING_BYTES_PER_USER = 50  # while folds and samples are drawn
_INDEX_BYTES = 20  # for each event
_ENTRY_BYTES = 8
_COMPACT_ENTRY_BYTES = 4


def fitting_in_memory(recipe: Recipe, size: Size) -> tuple[Recipe, list[str]]:
    """The `recipe` in a form that has room on a log of this `size`, and a line on what that took, if anything.

    A signal that needs too much is fitted on fewer events. If that is not enough, a plan may leave it out.
    """
    room = working_memory(size.held)
    if (least := min(_LEAST_WORK, _WORK_PER_EVENT * size.events) + _PASSING_BYTES_PER_USER * size.users) > room:
        raise _refusal(f"A log of {size.users:,} users", least, size)
    planning = recipe.plan
    compact = planning is not None and size.items > _LARGE_CATALOGUE
    signals = _with_room(recipe.signals, size, room, compact)
    steps = []
    for name, signal in recipe.signals.items():
        if name not in signals:
            if planning is None or not matches(name, planning.drop):
                raise _refusal(f"The signal {name!r}", signal.memory(size.cut_to(FEWEST_EVENTS)), size)
            steps.append(f"leaves out {name}")
        elif signals[name].max_events != signal.max_events:
            steps.append(f"fits {name} on the latest {signals[name].max_events:,} events")
    if planning is not None:
        offers = {name: offer for name, offer in planning.offers.items() if name not in recipe.signals}
        planning = planning.model_copy(update={"offers": _with_room(offers, size, room, compact)})
    recipe = recipe.model_copy(update={"signals": signals, "plan": planning})

    check_disk("Fitting these signals", scratch_bytes(recipe, size) - memory_for_arrays())
    if sum(memory_need(signal, size) for signal in signals.values()) > room:
        steps.append("lets the signals take turns")
    if LOG_BYTES * size.events + scratch_bytes(recipe, size) > resident_memory():
        steps.append(f"keeps {in_gigabytes(resident_memory())} of the log and its tables in memory, and maps the rest")
    return recipe, [memory_line(steps)] if steps else []


def with_fewer_negatives(setup: FitSetup, shape: Shape | None = None) -> tuple[FitSetup, list[str]]:
    """The `setup`, with rankers that take all negatives made to sample them if its rows have no room, and a line on it.

    That costs less than leaving out queries, which is the next resort. The `shape` is that of the whole log, if the
    setup holds a sample.
    """
    unsampled = {
        name: ranker for name, ranker in setup.recipe.rankers.items() if ranker.learns and ranker.negatives is None
    }
    if not unsampled or not setup.recent_folds:
        return setup, []
    shape = shape or Shape.of(setup.data)
    workload = Workload(setup, shape, min(setup.queries_for(shape.events), setup.recipe.training.queries))
    share = workload.share_in_memory
    rankers = {}
    for name, ranker in unsampled.items():
        negatives = math.ceil(max(share * workload.negatives(ranker), _FEWEST_NEGATIVES * workload.pool_size))
        if negatives < workload.negatives(ranker) and not getattr(ranker, "shortlist", None):
            rankers[name] = ranker.model_copy(update={"negatives": negatives})
    if not rankers:
        return setup, []
    cuts = ", ".join(f"{name} to {ranker.negatives}" for name, ranker in rankers.items())
    recipe = setup.recipe.model_copy(update={"rankers": setup.recipe.rankers | rankers})
    return replace(setup, recipe=recipe), [memory_line([f"cuts a query's negatives for {cuts}"])]


def _with_room(signals: Mapping[str, Signal], size: Size, room: float, compact: bool) -> dict[str, Signal]:
    """Those of the `signals` that have room in some form."""
    forms = {name: _on_a_sample(signal, size, room) for name, signal in signals.items()}
    return {
        name: form.model_copy(update={"compact": True}) if compact and isinstance(form, Covisit) else form
        for name, form in forms.items()
        if form is not None
    }


def _on_a_sample(signal: Signal, size: Size, room: float) -> Signal | None:
    events = wanted_events = size.cut_to(signal.max_events).events
    takes_whole_log = signal.memory(size) > signal.memory(size.cut_to(size.events // 2))
    while signal.memory(size.cut_to(events)) > room or (takes_whole_log and events > _MOST_EVENTS):
        if events <= FEWEST_EVENTS:
            return None
        events = max(int(float(f"{_SHRINK * events:.2g}")), FEWEST_EVENTS)
    return signal if events == wanted_events else signal.model_copy(update={"max_events": events})


def scratch_bytes(recipe: Recipe, size: Size) -> float:
    """The disk that a `recipe` takes on a log of this `size`: one index, and one fold's tables."""
    covisits = [signal for signal in recipe.signals.values() if isinstance(signal, Covisit)]
    row_bytes = sum(
        min(pattern.top, size.items) * (_COMPACT_ENTRY_BYTES if signal.compact else _ENTRY_BYTES)
        for signal in covisits
        for pattern in signal.patterns.values()
    )
    indexed = max((size.cut_to(signal.max_events).events for signal in covisits), default=0)
    return _INDEX_BYTES * indexed + row_bytes * size.items


def _refusal(what: str, need: float, size: Size) -> InputError:
    return InputError(
        f"{what} needs {in_gigabytes(limit_for(need, size.held) + 5e7)} of memory with this catalogue of "
        f"{size.items - 1:,} items, and there are {in_gigabytes(memory_limit())}. Raise --memory, or use a larger "
        "machine, a smaller recipe or a part of the log."
    )
