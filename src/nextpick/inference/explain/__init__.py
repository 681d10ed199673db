"""A reason for each recommendation: the part of the model that raised its score most, and the fact behind that."""

from nextpick.inference.explain.reasons import explain, feature_family, item_title

__all__ = ["explain", "feature_family", "item_title"]
