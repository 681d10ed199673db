"""Train on earlier folds, judge on the latest, then fit the signals on the whole log."""

from nextpick.train.trainer import train

__all__ = ["train"]
