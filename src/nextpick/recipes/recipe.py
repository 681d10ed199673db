"""What a recipe can say: the parts of a model, and how they are trained."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    field_validator,
)

from nextpick.errors import InputError, NextpickError
from nextpick.rankers import Ranker
from nextpick.recipes.retired import without_retired
from nextpick.runtime.progress import logger
from nextpick.settings import Settings, explain_invalid
from nextpick.signals import Signal
from nextpick.signals.rules import Rules

MAX_FOLDS = 100

AnySignal = Annotated[SerializeAsAny[Signal], BeforeValidator(Signal.from_table), BeforeValidator(without_retired)]
AnyRanker = Annotated[SerializeAsAny[Ranker], BeforeValidator(Ranker.from_table)]


class Training(Settings):
    """A recipe's `[training]`: which queries the rankers learn from, and how their fits are combined."""

    folds: int = Field(
        default=4, ge=1, le=MAX_FOLDS, description="The most folds to train on, before the one that validates."
    )
    queries: PositiveInt = Field(
        default=40_000, description="The most training queries, shared among the recent folds by their active users."
    )
    enough_queries: PositiveInt | None = Field(
        default=None, description="Earlier folds are left out once the later ones have so many queries."
    )
    validation_queries: PositiveInt = Field(default=10_000, description="The most queries that are validated on.")
    cuts: PositiveInt = Field(default=1, description="The most places at which each session is cut into a query.")
    seeds: PositiveInt = Field(
        default=1, description="Replicates, each with its own random cuts and negatives, and its own rankers."
    )
    hard_negatives: float = Field(
        default=0, ge=0, le=2, description="0 samples negatives evenly; more favours those that the sources rank high."
    )
    refit: bool = Field(
        default=True,
        description="Fit the rankers again with the validation fold. Boosted ones average both fits. "
        "A change in the products' training periods forces a new fit even without this.",
    )
    seasons: bool = Field(
        default=True,
        description="For the adoption task, find seasonal products and one-off spikes, unless periods are named.",
    )
    periods: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default={}, description="For the adoption task, the periods that a product learns from, by product."
    )
    optional_periods: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default={}, description="Like `periods`, but left out where the log lacks the product or one of its periods."
    )
    blend: Literal["score", "rank"] = Field(
        default="score", description="Whether several rankers are combined by their scores or by their ranks."
    )


class Planning(Settings):
    """A recipe's `[plan]`: what it leaves to the log. A fit settles it, and stores a recipe that has none."""

    offers: dict[str, AnySignal] = Field(default={}, description="Signals that are added where they pay, by name.")
    drop: tuple[str, ...] = Field(
        default=(), description='Patterns of the signals that are left out where they do not pay, like ["ease"].'
    )
    share: bool = Field(default=False, description="Share the candidates among the sources by the hits that each adds.")
    trees_up_to: NonNegativeInt | None = Field(
        default=None, description="With more training queries than this, boosted trees leave the work to a network."
    )
    price: NonNegativeFloat = Field(
        default=0.05, description="The gain, in nats a query, that would pay for a fit of twice the time."
    )
    queries: PositiveInt = Field(default=2000, description="The most queries of a fold that signals are probed on.")

    @field_validator("offers")
    @classmethod
    def _can_be_probed(cls, offers: dict[str, Signal]) -> dict[str, Signal]:
        for name, signal in _without_rules(offers).items():
            if signal.tolerance:
                raise ValueError(f"{name!r} may fit differently on other threads, so it belongs under [signals]")
        return offers

    def only_adding(self) -> "Planning":
        """The same offers, with the recipe's own signals left as they are."""
        return self.model_copy(update={"drop": (), "share": False})


class Recipe(Settings):
    """The parts of a model and how they are trained, as they apply to one task."""

    description: str = Field(default="", description="What `nextpick recipe` prints beside the recipe's name.")
    candidates: Rules = Field(default=Rules(), description="The two built-in sources: repeats and best sellers.")
    training: Training = Field(default=Training(), description="Which queries the rankers learn from, and how.")
    signals: dict[str, AnySignal] = Field(
        default={}, description="What gives candidates and features, by the name that starts those features' names."
    )
    rankers: dict[str, AnyRanker] = Field(
        default={}, description="What orders the candidates, by name. Those for the same target are blended."
    )
    nothing: AnyRanker | None = Field(
        default=None, description="For F1: a model of the chance that a whole basket has no true item."
    )
    plan: Planning | None = Field(default=None, description="What is left for a fit to choose by the log.")

    @field_validator("signals")
    @classmethod
    def _leave_rules_alone(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        return _without_rules(signals)

    @property
    def possible_signals(self) -> dict[str, Signal]:
        """Its own and those that its plan may add."""
        return (self.plan.offers if self.plan else {}) | self.signals

    def with_signals(self, signals: Mapping[str, Signal]) -> "Recipe":
        """With further `signals` by name, which no plan leaves out or changes."""
        if not signals:
            return self
        plan = self.plan and self.plan.only_adding()
        try:
            return Recipe.model_validate({**dict(self), "signals": {**self.signals, **signals}, "plan": plan})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    def as_installed(self) -> "Recipe":
        """Without the optional signals that cannot run here."""
        self.check()
        for ranker in self._all_rankers():
            ranker.check_params()
        signals = dict(self.signals)
        for name, signal in self.signals.items():
            try:
                signal.check()
            except NextpickError as error:
                logger.info("Leaving out the signal %r. %s", name, error)
                del signals[name]
        required = {name: signal.model_copy(update={"optional": False}) for name, signal in signals.items()}
        return self.model_copy(update={"signals": required})

    def check(self) -> None:
        """Fail now, before any long work, if an extra is missing."""
        for signal in self.signals.values():
            if not signal.optional:
                signal.check()
        for offer in self.plan.offers.values() if self.plan else ():
            offer.check()
        for ranker in self._all_rankers():
            ranker.check()

    def _all_rankers(self) -> list[Ranker]:
        rankers = list(self.rankers.values())
        if self.nothing is not None:
            rankers.append(self.nothing)
        return rankers


def _without_rules(signals: dict[str, Signal]) -> dict[str, Signal]:
    if "rules" in signals:
        raise ValueError("the name 'rules' is taken by the built-in baselines")
    return signals
