"""Fill the page's template. Every value is escaped, so ids and names stay text."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.evaluation.findings import Backtest, Experiment, Findings
from nextpick.model.summary import BASELINES, LABELS, SERVED

_NAMES = {**LABELS, SERVED: "nextpick", "truth": "what really happened", "candidates": "among the candidates"}
_TEMPLATES = {Backtest: "backtest.html", Findings: "comparison.html", Experiment: "experiment.html"}
_MEANINGS = {
    "recall": "the share of a customer's true items that are among the first {k} of their list, on average",
    "pooled-recall": "all hits among the first {k} of the lists, as a share of the most that lists so long could have",
    "map": "mean average precision: the share of a customer's true items that are among the first {k}, where a hit "
    "counts for less the more misses stand above it",
    "map-all": "mean average precision over the first {k}, where a hit counts for less the more misses stand above it. "
    "Customers who took nothing count as 0, so it is small",
    "ndcg": "the hits among the first {k}, each worth less the lower it stands, as a share of a perfect list's",
    "mrr": "one over the place of the first hit among the first {k}, on average",
    "f1": "the balance of how much of a list was taken and how much of what was taken was listed",
}


def render(findings: Findings | Experiment, credit: str) -> str:
    """The page for some `findings`, with a line of `credit` at its foot."""
    judged = None if isinstance(findings, Experiment) else next(iter(findings.overall.scores))

    def colour(method: str) -> str:
        if method == judged:
            return "nextpick"
        if method == "candidates":
            return "pale"
        return method if method in BASELINES else "rival"

    environment = Environment(
        loader=PackageLoader("nextpick.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        score="{:.4f}".format,
        signed="{:+.4f}".format,
        percent=_percent,
        thousands="{:,}".format,
        money="{:,.0f}".format,
        label=lambda method: _NAMES.get(method, method),
        colour=colour,
        meaning=_meaning,
        axis_end=_axis_end,
    )
    return environment.get_template(_TEMPLATES[type(findings)]).render(
        vars(findings), judged=judged, baselines=BASELINES, credit=credit
    )


def _meaning(metric: str) -> str:
    name, _, k = metric.partition("@")
    return _MEANINGS[name].format(k=k)


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def _axis_end(highest: float) -> float:
    """A round number at or above it, whose half is round too."""
    if highest <= 0:
        return 1
    power = 10 ** math.floor(math.log10(highest))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest)
