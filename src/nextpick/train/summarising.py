"""What a fit tells its user."""

import numpy as np

from nextpick.data.durations import DAY
from nextpick.model.head import Head
from nextpick.model.summary import Hits, Summary
from nextpick.tasks.base import ANY
from nextpick.tasks.session import Session
from nextpick.train.fit_setup import FitSetup
from nextpick.train.importance import family_shares, feature_shares
from nextpick.train.validation import Verdict


def summarise(
    setup: FitSetup, queries: int, verdicts: dict[str, Verdict], hits: Hits, heads: dict[str, Head]
) -> Summary:
    """The summary of a fit by `setup`: its `verdicts` and `hits` on so many `queries`, and the `heads` to serve."""
    return Summary(
        metric=str(setup.metric),
        held_out=_held_out(setup),
        queries=queries,
        weights=setup.task.targets,
        scores={target: verdict.scores for target, verdict in verdicts.items()},
        recall={target: verdict.recall for target, verdict in verdicts.items()},
        families=family_shares(feature_shares(heads, setup.task.targets), setup.recipe),
        hits=hits,
        notes=_notes(setup, verdicts),
    )


def summarise_untrained(setup: FitSetup) -> Summary:
    """The summary of a fit whose `setup` has no fold."""
    cause = _lack_of_steps(setup) or "the log is too small to hold anything out"
    return Summary(metric=str(setup.metric), notes=[f"Note: {cause}. The lists are repeats, then related items."])


def _held_out(setup: FitSetup) -> str:
    if not setup.data.schema.calendar:
        return "each user's last steps (with no calendar, time is held out per user only)"
    minute = np.datetime64(setup.folds[0].now // 60_000, "m")
    return f"from {minute}".replace("T", " ").removesuffix(" 00:00")


def _notes(setup: FitSetup, verdicts: dict[str, Verdict]) -> list[str]:
    notes = []
    if cause := _lack_of_steps(setup):
        notes.append(f"Note: {cause}.")
    if not setup.rankers:
        notes.append("Note: the recipe has no ranker. One that is `like` another is removed with it.")
    for target in setup.task.targets:
        heading = "Note" if target == ANY else f"Note for {target}"
        if target not in verdicts:
            notes.append(f"{heading}: nothing is held out to judge by, so the rules are used.")
        elif verdicts[target].note:
            notes.append(f"{heading}: {verdicts[target].note}.")
    if context := setup.task.known_context(setup.data.schema):
        notes.append(f"Note: the model can also use the next basket's {', '.join(context)}, if --for gives it.")
    return notes + [f"Note: {note}." for note in setup.final_schedule.notes]


def _lack_of_steps(setup: FitSetup) -> str:
    """Receipts as users and sessions with dates alone can look alike, so both may be named."""
    return "; ".join(cause for cause in (_one_step_each(setup), _no_time_of_day(setup)) if cause)


def _no_time_of_day(setup: FitSetup) -> str | None:
    data = setup.data
    if not isinstance(setup.task, Session) or not data.schema.calendar:
        return None
    if any((part.time % DAY).any() for part in data.log.parts()):
        return None
    return (
        "the dates have no time of day, so a session's events of one day have no order to learn from "
        "(give full times, or each event's position with --order-col)"
    )


def _one_step_each(setup: FitSetup) -> str | None:
    """The sign of a user column that holds receipts or rows. A cart can be completed from those alone."""
    parts = setup.data.log.parts()
    if (
        setup.task.takes_cart
        or setup.task.ranks_shown
        or any((part.first(part.step) != part.last(part.step)).any() for part in parts)
    ):
        return None
    column = setup.data.schema.spec.user_col
    return (
        f"each user has only one {setup.task.step_name}, so there is no next one to learn from "
        f"(if {column!r} is not the customer, name that column with --user-col)"
    )
