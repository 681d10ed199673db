"""The rankers that recipes can name. Importing one registers its kind; its library loads on first use."""

from nextpick.rankers import catboost, column, lightgbm, network, per_item, xgboost  # noqa: F401
from nextpick.rankers.base import Job, Ranker, Scorer
from nextpick.rankers.examples import Examples

__all__ = ["Examples", "Job", "Ranker", "Scorer"]
