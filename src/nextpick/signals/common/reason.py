"""A reason's sentence, with the code and the values from which a shop can word it anew."""

from collections.abc import Sequence
from typing import Any, Self

import polars as pl

VALUES = {
    "item": pl.String,
    "name": pl.String,
    "count": pl.Int64,
    "cut": pl.Float64,
    "ago": pl.Float64,
    "every": pl.Float64,
}
COLUMNS = {"reason_code": pl.String} | {f"reason_{name}": kind for name, kind in VALUES.items()}


class Reason(str):
    """A sentence, so that it can stand wherever a signal's plain one does.

    Attributes:
        code: Names its kind, and never changes.
        values: Those of `VALUES` that it has.
    """

    code: str
    values: dict[str, Any]

    def __new__(cls, sentence: str, code: str = "", **values: Any) -> Self:
        """With this `sentence`, `code` and `values`."""
        reason = super().__new__(cls, sentence)
        reason.code = code
        reason.values = values
        return reason


def reason_columns(reasons: Sequence[Reason]) -> dict[str, list[Any]]:
    """The `COLUMNS` for some `reasons`."""
    values = {f"reason_{name}": [reason.values.get(name) for reason in reasons] for name in VALUES}
    return {"reason_code": [reason.code for reason in reasons], **values}
