"""Fill the page's template. Every value is escaped, so ids and names stay text."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextpick.evaluation import Findings
from nextpick.model.summary import LABELS, SERVED

_NAMES = {**LABELS, SERVED: "nextpick", "truth": "what really happened", "candidates": "among the candidates"}


def render(findings: Findings, credit: str) -> str:
    """The page for a backtest's `findings`, with a line of `credit` at its foot."""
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
        label=_NAMES.__getitem__,
        axis_end=_axis_end,
    )
    return environment.get_template("report.html").render(vars(findings), credit=credit)


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def _axis_end(highest: float) -> float:
    """A round number at or above it, whose half is round too."""
    if highest <= 0:
        return 1
    power = 10 ** math.floor(math.log10(highest))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest)
