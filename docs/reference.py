"""Write docs/reference/python.md from the docstrings of the public names. A test fails while the two differ."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import nextpick
from nextpick.data.account import Account
from nextpick.evaluation.report import Report
from nextpick.model.info import Info
from nextpick.model.summary import Checkup, HitCheck, Lead, Summary
from nextpick.questions import Question

PAGE = Path(__file__).parent / "reference" / "python.md"
RESULTS = (Summary, Checkup, HitCheck, Lead, Account, Info, Report, Question)
USE = ("Recommender", "compare", "Query", "write_lists")
INTRODUCTION = """# Python reference

`python docs/reference.py` writes this page from the docstrings. All names are imported from `nextpick`, but for
those under "Results". [Options](options.md) lists what goes in `**options`.
"""


def prose(thing: Any) -> str:
    """The docstring, with its sections of arguments and attributes as lists."""
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"\n {8,}", " ", text)
    text = re.sub(
        r"^(Args|Attributes|Returns|Raises):$",
        lambda found: f"{found[1].replace('Args', 'Arguments')}:\n",
        text,
        flags=re.MULTILINE,
    )
    return re.sub(r"^ {4}(\**\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
    return f"`{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}`"


def entry(thing: Any) -> Iterator[str]:
    name = thing.__name__
    yield f"### `{name}`"
    if name in USE:
        yield call(name, thing)
    yield prose(thing)
    if not inspect.isclass(thing):
        return
    if issubclass(thing, BaseModel):
        yield "\n".join(f"- `{key}`: {own.description}" for key, own in thing.model_fields.items() if own.description)
    for key, member in vars(thing).items():
        function = inspect.unwrap(member) if isinstance(member, classmethod | staticmethod) else member
        if key.startswith(("_", "model_")):
            continue
        if inspect.isfunction(function):
            yield from (f"#### `{name}.{key}`", call(key, getattr(thing, key)), prose(function))
        elif isinstance(member, property | cached_property):
            yield from (f"#### `{name}.{key}`", prose(member))


def page() -> str:
    public = {name: getattr(nextpick, name) for name in nextpick.__all__}
    errors = [thing for thing in public.values() if inspect.isclass(thing) and issubclass(thing, Exception)]
    sections = {
        "Fitting, recommending and comparing": [public[name] for name in USE],
        "Results": RESULTS,
        "Errors": errors,
        "Signals of your own": [thing for name, thing in public.items() if name not in USE and thing not in errors],
    }
    parts = [INTRODUCTION.rstrip()]
    for title, things in sections.items():
        parts += [f"## {title}", *(part for thing in things for part in entry(thing) if part)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
