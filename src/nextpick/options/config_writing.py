"""The text of a new config, with comments and the open questions."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from nextpick.options.base import mark_of, usage_of
from nextpick.options.commands import TopLevel
from nextpick.options.lists import ShopRules
from nextpick.options.locations import Location, each_password, each_text
from nextpick.questions import Question, as_config

_PASSWORD_VARIABLE = "NEXTPICK_DB_PASSWORD"
_WIDTH = 118
_INTRODUCTION = f"""\
# Give this file to any command with --config. A flag wins over it, and its paths are relative to its folder.
# The shop's rules go here too: {", ".join(ShopRules.model_fields)}."""
_OUTPUTS = """\
# == For single commands

# The folder of the report.
evaluate.out = "report"
# The file of the lists.
recommend.out = "lists.csv"
""".rstrip()


def relative_to(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The `options`, with the paths that were relative to the current folder made relative to this `folder`."""

    def move(path: str) -> str:
        return Path(os.path.relpath(path, folder.resolve())).as_posix()

    moved = dict(options)
    for name, value in options.items():
        if location := mark_of(TopLevel.model_fields[name], Location):
            moved[name] = each_text(value, lambda text: location.moved(text, Path(), move))
    return moved


def without_passwords(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The `options` with an environment variable in place of each password, and the names of those variables."""
    variables: dict[str, str] = {}

    def variable_for(password: str) -> str:
        suffix = f"_{len(variables) + 1}" if variables else ""
        return "${" + variables.setdefault(password, _PASSWORD_VARIABLE + suffix) + "}"

    return each_text(options, lambda text: each_password(text, variable_for)), list(variables.values())


def config_text(options: Mapping[str, Any], questions: Sequence[Question]) -> str:
    """A config with these top-level `options`, and the `questions` with their answers commented out.

    It has no [table], so a line that is added at its end is at the top level.
    """
    fields = {name: field for name, field in TopLevel.model_fields.items() if name in options}
    titles = list(dict.fromkeys(usage_of(field).title for field in fields.values()))
    places = {name: titles.index(usage_of(field).title) for name, field in fields.items()}
    sections = [_INTRODUCTION]
    for place, names in groupby(sorted(fields, key=places.__getitem__), places.__getitem__):
        lines = [f"# == {titles[place] if place else 'The model'}", ""]
        for name in names:
            lines += [*_comment(fields[name].description or ""), as_config({name: options[name]})]
        sections.append("\n".join(lines))
    sections.append(_OUTPUTS)
    if questions:
        sections.append("# == Open questions\n# Take the # from one answer to each. The likeliest is first: check it.")
    for number, question in enumerate(questions, 1):
        answers = ["\n".join(f"# {line}" for line in as_config(answer).split("\n")) for answer in question.answers]
        sections.append("\n".join([*_comment(f"{number}. {question.text}"), "\n# or\n".join(answers)]))
    return "\n\n".join(sections) + "\n"


def _comment(text: str) -> Iterator[str]:
    """The text may quote the user's data, which must stay inside the comment."""
    for line in text.split("\n"):
        printable = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
        yield from (f"# {part}" for part in textwrap.wrap(printable, _WIDTH))
