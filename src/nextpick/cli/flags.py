"""From the options of a command to its flags, and from those and the config back to the options."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from inspect import Parameter, Signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from nextpick.cli.exit_codes import reporting_failure
from nextpick.model.manifests import MANIFEST
from nextpick.options.base import checked, flag_of, usage_of
from nextpick.options.commands import COMMANDS, Command
from nextpick.options.config import Config
from nextpick.options.merging import added, adds_up
from nextpick.options.reading import ReadOptions

_CONFIG = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="Options, as `nextpick init` writes them. A flag wins.")
]


def typer_command(name: str, run: Callable[[Any], None]) -> Callable[..., None]:
    """What Typer takes for the command of this `name`. It calls `run` with the command's options."""
    fields = COMMANDS[name].model_fields

    def command(context: typer.Context, config: str | None, **flags: Any) -> None:
        with reporting_failure(bool(flags.get("json_"))):
            options = _options(context, name, Config.read(config), flags)
        with reporting_failure(bool(options.given().get("json_"))):
            run(options)

    parameters = {"context": typer.Context, "config": _CONFIG, **dict(_parameters(fields))}
    command.__doc__ = run.__doc__
    command.__annotations__ = parameters
    command.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for key, kind in parameters.items()]
    )
    return command


def _parameters(fields: Mapping[str, FieldInfo]) -> Iterator[tuple[str, Any]]:
    """None has a default or is required here, since the config may give it."""
    for name, field in fields.items():
        usage = usage_of(field)
        is_repeated = usage.repeated or _takes_answers(name, field)
        value_type = list[str] if is_repeated else _plain_type(field.annotation)
        notes = [field.description]
        if is_repeated and not usage.positional:
            notes.append("May be repeated.")
        if field.is_required():
            notes.append("Required, here or in the config.")
        shown: dict[str, Any] = {"metavar": usage.metavar, "help": " ".join(filter(None, notes))}
        if usage.positional:
            yield name, Annotated[value_type | None, typer.Argument(**shown)]
            continue
        flag = flag_of(name, field)
        if value_type is bool and name != "json_":
            flag += f"/--no-{flag.removeprefix('--')}"
        shown["rich_help_panel"] = None if usage.title == Command.title else usage.title
        has_default = field.default and not field.is_required()
        shown["show_default"] = str(field.default) if has_default else False
        yield name, Annotated[value_type | None, typer.Option(flag, case_sensitive=False, **shown)]


def _takes_answers(name: str, field: FieldInfo) -> bool:
    """The answers to two questions may name the same flag."""
    return name in ReadOptions.model_fields and adds_up(name, field)


def _plain_type(annotation: Any) -> Any:
    """What Typer checks of a value. The option's own type parses any other from its text."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = [kind for kind in get_args(annotation) if kind is not NoneType] if is_union else [annotation]
    is_plain = len(kinds) == 1 and (kinds[0] in (bool, int, float) or get_origin(kinds[0]) is Literal)
    return kinds[0] if is_plain else str


def _options(context: typer.Context, command: str, config: Config, flags: dict[str, Any]) -> Command:
    fields = COMMANDS[command].model_fields
    if command == "update":
        flags = _with_logs_in_place(flags, config)
    given = {}
    for name, value in flags.items():
        if value in (None, [], ()):
            continue
        values = value if _takes_answers(name, fields[name]) else [value]
        flag = flag_of(name, fields[name])
        given[name] = reduce(added, [checked(fields[name], each, flag) for each in values])
    options = config.under(given, command)
    for name, field in fields.items():
        if field.is_required() and name not in options:
            kind = "argument" if usage_of(field).positional else "option"
            context.fail(f"Missing {kind} '{flag_of(name, field)}'. Give it here, or in the file of --config.")
    return COMMANDS[command].of(**options)


def _with_logs_in_place(flags: dict[str, Any], config: Config) -> dict[str, Any]:
    """Where the config names the model, a first argument that is no model's folder is a log."""
    first = flags["model"]
    if first is None or not config.sets("update", "model") or (Path(first).expanduser() / MANIFEST).is_file():
        return flags
    return flags | {"model": None, "logs": [first, *(flags["logs"] or ())]}
