"""What `fit` found on held-out time."""

from nextpick.data.account import Account
from nextpick.settings import Settings

SERVED = "nextpick"
LABELS = {
    "model": "ranker alone",
    "rules": "repeats, then related items",
    "repeats": "recency-weighted repeats",
    "sellers": "best sellers",
}


class Summary(Settings):
    metric: str
    held_out: str = ""
    queries: int = 0
    weights: dict[str, float] = {}  # by target
    scores: dict[str, dict[str, float]] = {}  # by target, then by method
    recall: dict[str, float] = {}  # by target: the share of true items that were among the candidates
    notes: list[str] = []
    account: Account | None = None  # of the log that the model was fitted on

    def overall(self, method: str) -> float:
        return self._weighted({t: scores.get(method, scores[SERVED]) for t, scores in self.scores.items()})

    def __str__(self) -> str:
        if not self.scores:
            return "\n".join(self.notes)
        targets = list(self.scores) if len(self.weights) > 1 else []
        methods = [SERVED, *(m for m in LABELS if any(m in scores for scores in self.scores.values()))]
        rows = [["", self.metric, *targets]]
        for method in methods:
            values = [self.overall(method), *(self.scores[t].get(method, self.scores[t][SERVED]) for t in targets)]
            rows.append([LABELS.get(method, method), *(f"{value:.4f}" for value in values)])
        recalls = [self._weighted(self.recall), *(self.recall[target] for target in targets)]
        rows.append(["candidates' recall", *(f"{value:.4f}" for value in recalls)])
        return "\n".join([f"Held out: {self.held_out}, {self.queries:,} queries", *aligned(rows), *self.notes])

    def _weighted(self, by_target: dict[str, float]) -> float:
        return sum(self.weights[t] * value for t, value in by_target.items()) / sum(self.weights[t] for t in by_target)


def aligned(rows: list[list[str]]) -> list[str]:
    """The lines of a table, with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
