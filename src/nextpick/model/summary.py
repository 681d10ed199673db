"""What `fit` found on held-out time."""

import math

from pydantic import Field

from nextpick.data.account import Account
from nextpick.settings import Settings

SERVED = "nextpick"
BASELINES = ("rules", "repeats", "sellers")  # the methods that need no training
LABELS = {
    "model": "ranker alone",
    "rules": "repeats, then related items",
    "repeats": "recency-weighted repeats",
    "sellers": "best sellers",
}
_POOLED = 7  # checkups: a week of nightly ones
_TOLERANCE = 0.15


class Hits(Settings):
    """The hits of everyone's lists in some held-out time."""

    predicted: float = Field(description="The sum of the listed items' scores.")
    real: float = Field(description="How many of the listed items were taken.")


class HitCheck(Hits):
    """The hits of a standing model's lists in one whole fold after its fit."""

    window: str = Field(description="Which events were counted, in words.")

    @property
    def is_off(self) -> bool:
        """Whether the scores missed by over 15%."""
        return abs(self.predicted - self.real) > _TOLERANCE * self.real


class Lead(Settings):
    """How far the lists were above the best baseline in the latest checkups together, as a share of its score."""

    checkups: int = Field(description="How many were pooled.")
    share: float = Field(description="The lead.")
    low: float | None = Field(description="The lower end of its 95% interval. Checkups of format 2 give none.")
    high: float | None = Field(description="The upper end.")

    def __str__(self) -> str:
        interval = "" if self.low is None else f" (95% interval {self.low:+z.0%} to {self.high:+z.0%})"
        updates = "update" if self.checkups == 1 else f"{self.checkups} updates together"
        return f"{self.share:+z.0%} over the best baseline in the last {updates}{interval}"


class Checkup(Settings):
    """How a standing model scored on the events of an update, before it took them in."""

    window: str = Field(description="Which events were scored, in words.")
    queries: int = Field(description="How many queries were scored.")
    scores: dict[str, float] = Field(description="By method, over all targets.")
    errors: dict[str, float] = Field(default={}, description="By baseline: the standard error of the lead over it.")

    @property
    def best_baseline(self) -> float:
        """The score of the best method that needs no training."""
        return max(score for method, score in self.scores.items() if method in BASELINES)

    def __str__(self) -> str:
        return (
            f"{self.scores[SERVED]:.4f}, and {self.best_baseline:.4f} for the best baseline "
            f"({self.window}, {self.queries:,} queries)"
        )


class Summary(Settings):
    """How the served lists and the baselines scored. Its text is the table that `fit` prints."""

    metric: str = Field(description="What the scores measure.")
    held_out: str = Field(default="", description="Which part of the log they come from, in words.")
    queries: int = Field(default=0, description="How many queries were scored.")
    weights: dict[str, float] = Field(default={}, description="Each target's weight in the overall score.")
    scores: dict[str, dict[str, float]] = Field(default={}, description="By target, then by method.")
    recall: dict[str, float] = Field(default={}, description="By target: the share of true items that were candidates.")
    families: dict[str, float] = Field(default={}, description="Each kind of evidence's share of the served rankers.")
    hits: Hits | None = Field(default=None, description="What the scores promised, and what came of it.")
    plan: list[str] = Field(default=[], description="What was measured of the log, and what was chosen for it.")
    notes: list[str] = Field(default=[], description="What the user should know about the fit.")
    account: Account | None = Field(default=None, description="What was read of the log, and what was left out.")
    rows_last_time: int | None = Field(default=None, description="The rows of the last update that opened a day.")
    checkups: list[Checkup] = Field(default=[], description="Its scores at each update since the fit, earliest first.")
    hit_checks: list[HitCheck] = Field(default=[], description="Its hits in whole folds since the fit, earliest first.")
    calibrated_at: int | None = Field(default=None, description="The cutoff at which its chances were last renewed.")

    @property
    def lead(self) -> Lead | None:
        """That of the latest `checkups`, each weighted by its queries."""
        pooled = self.checkups[-_POOLED:]
        total = sum(checkup.queries for checkup in pooled)
        if not total:
            return None
        score = {
            name: sum(checkup.scores[name] * checkup.queries for checkup in pooled) / total
            for name in (SERVED, *BASELINES)
        }
        best = max(BASELINES, key=score.__getitem__)
        if not score[best]:
            return None
        share = score[SERVED] / score[best] - 1
        if not all(checkup.errors for checkup in pooled):
            return Lead(checkups=len(pooled), share=share, low=None, high=None)
        margin = (
            1.96 * math.hypot(*(checkup.errors[best] * checkup.queries for checkup in pooled)) / total / score[best]
        )
        return Lead(checkups=len(pooled), share=share, low=share - margin, high=share + margin)

    @property
    def at_fit(self) -> Checkup | None:
        """The held-out scores, in the form of the `checkups`. A log may have been too short for any."""
        if not self.scores:
            return None
        scores = {method: self.overall(method) for method in (SERVED, *BASELINES)}
        return Checkup(window=self.held_out, queries=self.queries, scores=scores)

    def overall(self, method: str) -> float:
        """The weighted score over all targets of a `method`: `SERVED`, or a key of `LABELS`."""
        return self._weighted(self._by_target(method))

    def __str__(self) -> str:
        if not self.scores:
            return "\n".join(self.notes)
        targets = list(self.scores) if len(self.weights) > 1 else []
        compared = [method for method in LABELS if any(method in scores for scores in self.scores.values())]
        if self.metric == "f1":  # a share of sales is no chance, so as a set the best sellers would be empty
            compared.remove("sellers")
        rows = [["", self.metric, *targets]]
        for method in (SERVED, *compared):
            rows.append(self._row(LABELS.get(method, method), self._by_target(method), targets))
        rows.append(self._row("candidates' recall", self.recall, targets))
        lines = [f"Held out: {self.held_out}, {self.queries:,} queries", *aligned(rows)]
        if self.hits is not None:
            lines.append(
                f"Hits in all lists: {self.hits.predicted:,.0f} predicted by the scores, {self.hits.real:,.0f} real"
            )
        return "\n".join([*lines, *self.plan, *self.notes])

    def _by_target(self, method: str) -> dict[str, float]:
        """A ranker that is served alone has no score apart from the served one."""
        return {target: scores.get(method, scores[SERVED]) for target, scores in self.scores.items()}

    def _row(self, label: str, by_target: dict[str, float], targets: list[str]) -> list[str]:
        values = [self._weighted(by_target), *(by_target[target] for target in targets)]
        return [label, *(f"{value:.4f}" for value in values)]

    def _weighted(self, by_target: dict[str, float]) -> float:
        total = sum(self.weights[target] * value for target, value in by_target.items())
        return total / sum(self.weights[target] for target in by_target)


def aligned(rows: list[list[str]]) -> list[str]:
    """The lines of a table with these `rows`, with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
