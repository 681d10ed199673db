"""Fill the page's template. Every value is escaped, so ids and names stay text."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.evaluation.results import Backtest, Experiment, Results
from nextpick.model.summary import BASELINES, LABELS, SERVED
from nextpick.runtime.progress import counted

_NAMES = {**LABELS, SERVED: "nextpick", "truth": "what really happened", "candidates": "among the candidates"}
_TEMPLATES = {Backtest: "backtest.html", Results: "comparison.html", Experiment: "experiment.html"}
_PRECISION = (
    "mean average precision. At each hit among the first {k}, take the share of hits in the list down to there. "
    "Their sum is divided by the number of true items, or by {k} if there are more"
)
_MEANINGS = {
    "recall": "the share of a {query}'s true items that are among the first {k} of the list",
    "pooled-recall": "all hits among the first {k} of the lists, as a share of the most that lists so long could have",
    "map": _PRECISION,
    "map-all": _PRECISION,
    "ndcg": "the hits among the first {k}, each worth less the lower it stands, as a share of a perfect list's",
    "mrr": "one over the place of the first hit among the first {k}, or 0 without one",
    "f1": "twice the hits of a list, over its length plus the number of true items. "
    "To list nothing is a hit where nothing was taken",
}
_AVERAGED = "It is averaged over the {query}s with a true item."
_AVERAGED_OTHERWISE = {
    "pooled-recall": "",
    "map-all": "It is averaged over all {query}s. Those with no true item count as 0, so it is small.",
    "f1": "It is averaged over all {query}s.",
}


def render(results: Results | Experiment, credit: str) -> str:
    """The page for some `results`, with a line of `credit` at its foot."""
    judged = None if isinstance(results, Experiment) else next(iter(results.overall.scores))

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
        counted=counted,
        label=lambda method: _NAMES.get(method, method),
        colour=colour,
        meaning=_meaning,
        axis_end=_axis_end,
    )
    return environment.get_template(_TEMPLATES[type(results)]).render(
        vars(results), judged=judged, baselines=BASELINES, credit=credit
    )


def _meaning(metric: str, query: str) -> str:
    name, _, k = metric.partition("@")
    return f"{_MEANINGS[name]}. {_AVERAGED_OTHERWISE.get(name, _AVERAGED)}".format(k=k, query=query)


def _percent(share: float) -> str:
    """What is nearly none or nearly all keeps a decimal."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 1 else f"{share:.0%}"


def _axis_end(highest: float) -> float:
    """A round number at or above it, whose half is round too."""
    if highest <= 0:
        return 1
    power = 10 ** math.floor(math.log10(highest))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest)
