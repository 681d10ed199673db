"""The tasks. Nothing outside this package branches on which one is in use."""

from typing import Any

from pydantic import ValidationError

from nextpick.errors import InputError
from nextpick.settings import explain_invalid
from nextpick.tasks.adoption import Adoption
from nextpick.tasks.base import Task
from nextpick.tasks.basket import Basket
from nextpick.tasks.cart import Cart
from nextpick.tasks.click import Click
from nextpick.tasks.purchase import Purchase
from nextpick.tasks.session import Session

TASKS: dict[str, type[Task]] = {task.name: task for task in (Session, Purchase, Basket, Cart, Click, Adoption)}


def make_task(name: str, **options: Any) -> Task:
    """The task of this `name`. `options` are its fields; those that are None take their defaults."""
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    given = {key: value for key, value in options.items() if value is not None}
    for key in given.keys() - TASKS[name].model_fields.keys():
        tasks_with_key = [other for other, task in TASKS.items() if key in task.model_fields]
        raise InputError(f"--{key} belongs to --task {' and '.join(tasks_with_key)}, not to {name}.")
    try:
        return TASKS[name](**given)
    except ValidationError as error:
        raise InputError(explain_invalid(error)) from None
