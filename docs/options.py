"""Write the page of options and src/nextpick/arguments.py from the options. A test fails while either is stale."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from nextpick.options import evaluating, fitting, lists
from nextpick.options.base import PythonType, flag_of, key_of, usage_of
from nextpick.options.commands import COMMANDS, Command
from nextpick.options.config import TOP_LEVEL
from nextpick.options.reading import ReadOptions

PAGE = Path(__file__).parent / "reference" / "options.md"
MODULE = Path(__file__).parents[1] / "src" / "nextpick" / "arguments.py"
INTRODUCTION = """# Options

`python docs/options.py` writes this page. In a [config](../config.md) and in [Python](python.md), an option has its
flag's name, or the key in brackets. Python spells `with` as `with_`. A bold option may stand at a config's
top level."""
HEAD = '''"""Python's keyword arguments, for mypy. `python docs/options.py` writes this file from `options/`."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypedDict

from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList
from nextpick.recipes import Recipe
from nextpick.runtime.plugins import PluginNames

RecipeSource = str | Path | Mapping[str, Any] | Recipe
'''
# For each TypedDict: its options, whose arguments they are, and those that go by another name or none.
ARGUMENTS: dict[str, tuple[Any, str, dict[str, str | None]]] = {
    "RecommenderArguments": (fitting.RecommenderOptions, "Recommender", {}),
    "EvaluateArguments": (evaluating.EvaluateOptions, "Recommender.evaluate", {}),
    "UpdateArguments": (ReadOptions, "Recommender.update", {"events": "event_meanings"}),
    "ListArguments": (lists.ListOptions, "Recommender.recommend", {}),
    "RankArguments": (lists.RankOptions, "Recommender.rank", {}),
    "AudienceArguments": (lists.AudienceOptions, "Recommender.audience", {}),
    "TrendingArguments": (lists.TrendingOptions, "Recommender.trending", {}),
    "WhyArguments": (lists.WhyOptions, "Recommender.why", {}),
    "SimilarArguments": (lists.SimilarOptions, "Recommender.similar", {"k": None}),
    "HistoryArguments": (lists.HistoryOptions, "Recommender.features", {}),
    "CompareArguments": (evaluating.CompareOptions, "compare", {}),
}


def accepted(annotation: Any, marks: Sequence[Any] = ()) -> list[str]:
    """The types that a caller may give for an `annotation` with these `marks`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if stated := [mark.text for mark in marks if isinstance(mark, PythonType)]:
        return stated
    if origin is Annotated:
        return accepted(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return [text for own in arguments if own is not NoneType for text in accepted(own)]
    if origin is Literal:
        return ["Literal[" + ", ".join(f'"{value}"' for value in arguments) + "]"]
    if origin is dict:
        values = "str" if get_origin(arguments[1]) is Literal else arguments[1].__name__
        is_parsed = any(isinstance(mark, BeforeValidator) for mark in marks)
        return [f"Mapping[str, {values}]", *["str"] * is_parsed]
    return ["str", "date"] if annotation is date else [annotation.__name__]


def module() -> str:
    parts = [HEAD]
    for title, (group, owner, renamed) in ARGUMENTS.items():
        lines = [f"class {title}(TypedDict, total=False):", f'    """The options of `{owner}`."""', ""]
        for name, field in group.model_fields.items():
            if argument := renamed.get(name, name):
                lines.append(f"    {argument}: {' | '.join(accepted(field.annotation, field.metadata))} | None")
        parts.append("\n".join(lines) + "\n")
    return "\n\n".join(parts)


def spelling(name: str, field: FieldInfo) -> str:
    """The flag with its value, and the key if that is spelt otherwise."""
    usage = usage_of(field)
    choices = [text for text in accepted(field.annotation) if text.startswith("Literal")] if not usage.metavar else []
    value = usage.metavar or "".join(choices).removeprefix("Literal[").removesuffix("]").replace('", "', "|").strip('"')
    flag = flag_of(name, field)
    text = "`" + (value + "..." * usage.repeated if usage.positional else f"{flag} {value}".strip()) + "`"
    if name in TOP_LEVEL and usage.top_level is True:
        text = f"**{text}**"
    return text if flag.lstrip("-") == key_of(name) else f"{text} (`{key_of(name)}`)"


def entry(name: str, field: FieldInfo) -> str:
    default = f" By default, `{field.default}`." if field.default and not field.is_required() else ""
    return f"- {spelling(name, field)}: {field.description}{default}"


def meanings() -> Iterator[tuple[str, str, list[str]]]:
    """Each meaning of each option once: the title of its group, its entry, and the commands that have it."""
    fields: dict[tuple[str, str | None], FieldInfo] = {}
    commands = defaultdict(list)
    for command, group in COMMANDS.items():
        for name, field in group.model_fields.items():
            fields.setdefault((name, field.description), field)
            commands[name, field.description].append(command)
    for (name, description), field in fields.items():
        usage = usage_of(field)
        yield str(usage.title), entry(name, field), commands[name, description] + ["HTTP"] * bool(usage.http)


def sections() -> Iterator[str]:
    by_title: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for title, text, commands in meanings():
        by_title[title][", ".join(commands)].append(text)
    by_title["Each command's own"] = by_title.pop(Command.title)
    for title, by_commands in by_title.items():
        yield f"## {title}"
        for commands, entries in by_commands.items():
            yield from (f"*In {commands}:*", "\n".join(entries))


def page() -> str:
    return "\n\n".join([INTRODUCTION, *sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    MODULE.write_text(module(), encoding="utf-8")
