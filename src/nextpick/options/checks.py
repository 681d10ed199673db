"""The checks that can refuse a file, by name, and the refusal."""

from collections.abc import Mapping

from nextpick.errors import Refused

CHECKS = (
    "missing-users",
    "missing-items",
    "missing-times",
    "missing-events",
    "conflicts",
    "period",
    "new-columns",
    "volume",
    "gap",
    "day-month",
    "columns",
    "swapped-ids",
    "spelling",
    "new-items",
    "new-users",
    "overlap",
    "prices",
    "folded",
)


def refuse(reasons: Mapping[str, str | None]) -> None:
    """Raise one error for all the `reasons` that there are, which are by the check's name."""
    failed = {name: reason for name, reason in reasons.items() if reason}
    if failed:
        lines = [f"{reason} (check: {name})" for name, reason in failed.items()]
        advice = f"Nothing was changed. If it is right as it is, give --accept {','.join(failed)}."
        raise Refused("\n".join([*lines, advice]), tuple(failed))
