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
NAMED = re.compile(r"^ {4}(\**\w+): (.*)$", re.MULTILINE)
REFERENCE = re.compile(r"^((As|The log, as) for|Those of) `[\w ]+`\. ?")  # the introduction says this once
INTRODUCTION = """# Python reference

`python docs/reference.py` writes this page from the docstrings. All names are imported from `nextpick`, but for
those under "Results". A method's `**options` are [those of the command](options.md) with its name. An argument that it
does not describe is as for the methods above it.
"""


def parsed(thing: Any) -> tuple[str, dict[str, str]]:
    """A docstring's text on one line, and its arguments or attributes by name."""
    whole = re.sub(r"\n {8,}", " ", inspect.cleandoc(thing.__doc__ or ""))
    named = dict(NAMED.findall(whole))
    text = re.sub(r"^(Args|Attributes):$", "", NAMED.sub("", whole), flags=re.MULTILINE)
    return " ".join(text.split()), named


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
    return f"`{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}`"


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """The public properties and methods that a class defines, each with the way to write it."""
    for key, member in vars(cls).items():
        function = inspect.unwrap(member) if isinstance(member, classmethod | staticmethod) else member
        if key.startswith(("_", "model_")):
            continue
        if inspect.isfunction(function):
            owner = f"{cls.__name__}." if isinstance(member, classmethod | staticmethod) else ""
            yield call(owner + key, getattr(cls, key)), function
        elif isinstance(member, property | cached_property):
            yield f"`{key}`", member


def member_lines(cls: type) -> Iterator[str]:
    """An entry for each member. An argument that an earlier method has described alike is left out."""
    described = set()
    for written, member in members(cls):
        text, arguments = parsed(member)
        yield f"- {written}: {text}"
        for name, whole in arguments.items():
            meaning = REFERENCE.sub("", whole)
            if meaning and (name, meaning) not in described:
                described.add((name, meaning))
                yield f"  - `{name}`: {meaning}"


def entry(thing: Any) -> Iterator[str]:
    name = thing.__name__
    text, named = parsed(thing)
    yield f"### `{name}`"
    if name in USE:
        yield call(name, thing)
    yield text
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        named |= {key: own.description for key, own in thing.model_fields.items() if own.description}
    yield "\n".join(f"- `{key}`: {meaning}" for key, meaning in named.items())
    if inspect.isclass(thing) and (lines := list(member_lines(thing))):
        yield from ("Methods and properties:" if named else "", "\n".join(lines))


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
