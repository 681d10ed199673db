"""Cut a recipe's tables where they alone would outlast a time budget, or fill the disk."""

from nextpick.data.size import Size
from nextpick.recipes import Recipe
from nextpick.runtime.spill import free_disk, memory_for_arrays
from nextpick.signals import Signal
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.covisit.signal import Covisit
from nextpick.signals.word2vec import Word2Vec
from nextpick.train.planning.costs import Workload
from nextpick.train.planning.memory import FEWEST_EVENTS, scratch_bytes

_SHARE_OF_BUDGET = 0.25  # for one fit of all tables; there are two at least
_SHARE_OF_DISK = 0.4  # the saved model has them again, and the examples need room too
_FEWEST_NEIGHBOURS = 15


def with_smaller_tables(recipe: Recipe, workload: Workload, size: Size, seconds: float) -> tuple[Recipe, list[str]]:
    """The `recipe` with tables that suit so many `seconds` on a log of this `size`, and what was cut, in words.

    The events that they are fitted on are halved until their time in the `workload` suits. Their neighbours fall with
    the root of that, or further until they have room.
    """
    tables = {name: each for name, each in recipe.signals.items() if isinstance(each, Covisit | ItemItemSettings)}
    table_seconds = sum(map(workload.fit_seconds, tables.values()))
    share = 1.0
    while share * table_seconds > _SHARE_OF_BUDGET * seconds and share * size.events > 2 * FEWEST_EVENTS:
        share /= 2
    events = int(share * size.events)

    def cut(neighbours: float) -> Recipe:
        signals = {name: _cut(signal, share, events, neighbours) for name, signal in tables.items()}
        return recipe.model_copy(update={"signals": recipe.signals | signals})

    neighbours = share**0.5
    room = _SHARE_OF_DISK * free_disk() + memory_for_arrays()
    while room < scratch_bytes(cut(neighbours), size) > scratch_bytes(cut(0), size):
        neighbours /= 2
    words = [f"the tables' events from {size.events:,} to the latest {events:,}"] * (share < 1)
    if scratch_bytes(cut(neighbours), size) < scratch_bytes(cut(1), size):
        words.append(f"the tables' neighbours to {neighbours:.0%}")
    return cut(neighbours), words


def _cut(signal: Signal, share: float, events: int, neighbours: float) -> Signal:
    if share < 1:
        signal = signal.model_copy(update={"max_events": min(signal.max_events or events, events)})
    if isinstance(signal, Word2Vec):
        return signal.model_copy(update={"min_events": int(share * signal.min_events)})
    if not isinstance(signal, Covisit):
        return signal
    patterns = {
        name: pattern.model_copy(update={"top": _fewer(pattern.top, neighbours)})
        for name, pattern in signal.patterns.items()
    }
    return signal.model_copy(update={"patterns": patterns})


def _fewer(top: int, share: float) -> int:
    return max(round(share * top), min(top, _FEWEST_NEIGHBOURS))
