"""Which events are a report's true items, in words."""

from nextpick.data.schema import Schema
from nextpick.evaluation.results import Scope
from nextpick.tasks.adoption import Adoption
from nextpick.tasks.base import ANY, Task
from nextpick.tasks.session import Session

_KINDS = {None: "item", "new": "new item", "repeats": "repeat"}
_LEFT_OUT = {
    "new": "Only items that were new to the customer count. Repeats are left out, also of the totals.",
    "repeats": "Only repeats count. Items that were new to the customer are left out, also of the totals.",
}


def task_scope(task: Task, schema: Schema) -> Scope:
    """That of a backtest of a `task` that is bound to a log with this `schema`."""
    heaviest = max(task.targets, key=task.targets.__getitem__)
    horizon = task.horizon_in_words
    left_out = [_LEFT_OUT[task.only]] if task.only else []
    query = "customer"
    if isinstance(task, Session):
        query = "session"
        left_out.append("Each session is cut at a random place, and what came before the cut is its history.")
        if heaviest == task.next_only(schema):
            horizon = "next after the cut"
    elif isinstance(task, Adoption):
        left_out.append("Products that the customer still held do not count.")
    elif task.takes_cart:
        query = "cart"
        left_out.append(
            "A cart is a random part of a customer's first basket in a window, if that has two items or more. "
            "What is in it does not count."
        )
    return Scope(
        query=query,
        item=_KINDS[task.only],
        horizon=horizon,
        event=None if heaviest == ANY else heaviest,
        weights=_as_shares(task.targets),
        rules=left_out,
    )


def truth_scope(weights: dict[str, float], heaviest: str | None) -> Scope:
    """That of files of lists, whose targets have these `weights`, and whose takings are of the `heaviest`."""
    return Scope("customer", "item", "in the time that the truth covers", heaviest, _as_shares(weights), rules=[])


def _as_shares(weights: dict[str, float]) -> dict[str, float]:
    return {target: weight / sum(weights.values()) for target, weight in weights.items()}
