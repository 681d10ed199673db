"""A recipe's signals as the parts that a plan can keep or leave: each pattern of a `covisit`, and each other signal."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from nextpick.signals import Signal
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.covisit.signal import Covisit


@dataclass(frozen=True)
class RecipePart:
    """One signal, or one pattern of it.

    Attributes:
        signal_name: The signal's name in the recipe.
        signal: Its settings, with no other pattern.
        pattern: The pattern's name, if the signal has any.
    """

    signal_name: str
    signal: Signal
    pattern: str = ""

    @property
    def name(self) -> str:
        """Such as "ease" or "covisit.next". It starts the names of the part's features."""
        return f"{self.signal_name}.{self.pattern}" if self.pattern else self.signal_name

    @property
    def take(self) -> int:
        """The candidates from each of its sources, or 0 if it has no such number that a plan can change."""
        settings = self.signal.patterns[self.pattern] if isinstance(self.signal, Covisit) else self.signal
        return settings.take if isinstance(settings, ItemItemSettings) and not settings.grow else 0

    def taking(self, take: int) -> "RecipePart":
        """With another `take`."""
        change: dict[str, object] = {"take": take}
        if isinstance(self.signal, Covisit):
            change = {"patterns": {self.pattern: self.signal.patterns[self.pattern].model_copy(update=change)}}
        return replace(self, signal=self.signal.model_copy(update=change))

    def gives(self, feature: str) -> bool:
        """Whether a `feature` is one of its own."""
        return feature.startswith(f"{self.name}.")


def parts_of(signals: Mapping[str, Signal]) -> list[RecipePart]:
    """Those of a recipe's `signals`, in order."""
    parts = []
    for name, signal in signals.items():
        if not isinstance(signal, Covisit):
            parts.append(RecipePart(name, signal))
            continue
        for pattern, settings in signal.patterns.items():
            parts.append(RecipePart(name, signal.model_copy(update={"patterns": {pattern: settings}}), pattern))
    return parts


def signals_of(parts: Iterable[RecipePart]) -> dict[str, Signal]:
    """The inverse of `parts_of`, for any of the `parts` that it gave."""
    signals: dict[str, Signal] = {}
    for part in parts:
        signal = part.signal
        earlier = signals.get(part.signal_name)
        if isinstance(earlier, Covisit) and isinstance(signal, Covisit):
            signal = earlier.model_copy(update={"patterns": earlier.patterns | signal.patterns})
        signals[part.signal_name] = signal
    return signals
