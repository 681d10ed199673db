"""Write docs/reference/options.md and src/nextpick/arguments.py from the options. A test fails while either is stale."""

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

`python docs/options.py` writes this page from the declarations in `src/nextpick/options/`. The key is an option's name
in a [config](config.md) and, but for a command's own files, in [Python](python.md), where `with` is `with_`. A bold key
may stand at the top level of a config, and the others go in a command's table. [Serving](serving.md#routes) has the
limits of those that HTTP takes."""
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


def row(name: str, field: FieldInfo, commands: list[str]) -> str:
    usage = usage_of(field)
    choices = [text for text in accepted(field.annotation) if text.startswith("Literal")] if not usage.metavar else []
    value = usage.metavar or "".join(choices).removeprefix("Literal[").removesuffix("]").replace('", "', "|").strip('"')
    flag = f"{flag_of(name, field)} {value}".strip()
    if usage.positional:
        flag = value + "..." * usage.repeated
    key = f"**`{key_of(name)}`**" if name in TOP_LEVEL and usage.top_level is True else f"`{key_of(name)}`"
    default = f" By default, `{field.default}`." if field.default and not field.is_required() else ""
    cells = [f"`{flag}`", key, f"{field.description}{default}", ", ".join(commands + ["HTTP"] * bool(usage.http))]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def sections() -> Iterator[str]:
    by_title: dict[str, dict[tuple[str, str | None], tuple[FieldInfo, list[str]]]] = {}
    for command, group in COMMANDS.items():
        for name, field in group.model_fields.items():
            options = by_title.setdefault(str(usage_of(field).title), {})
            options.setdefault((name, field.description), (field, []))[1].append(command)
    by_title["Each command's own"] = by_title.pop(Command.title)
    for title, options in by_title.items():
        rows = [row(name, field, commands) for (name, _), (field, commands) in options.items()]
        yield f"## {title}\n\n| Flag | Key | Meaning | Commands |\n|---|---|---|---|\n" + "\n".join(rows)


def page() -> str:
    return "\n\n".join([INTRODUCTION, *sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    MODULE.write_text(module(), encoding="utf-8")
