"""A backtest on windows that no choice of the model has seen."""

from nextpick.evaluation.backtest import backtest
from nextpick.evaluation.findings import Findings

__all__ = ["Findings", "backtest"]
