"""A config file: options at its top level for every command that has them, and a table for each command's own."""

import logging
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic.fields import FieldInfo

from nextpick.errors import InputError
from nextpick.options.base import Group, Options, checked, flag_of, key_of, mark_of, near_match, usage_of
from nextpick.options.commands import COMMANDS, TopLevel
from nextpick.options.lists import ShopRules
from nextpick.options.locations import Location, each_password, each_text, expanded, is_variable
from nextpick.options.merging import added, adds_up, merged

logger = logging.getLogger("nextpick")

# A date that ends one command's files would make every later update drop its new rows.
TOP_LEVEL = {name: option for name, option in TopLevel.model_fields.items() if name != "until"}
_MOST_LETTERS = 2**22
_MAY_CLOSE = re.compile(r"[]}]|\"{3}|'{3}")  # a value of several lines
_QUOTE = "Text stands in quotes, and in single ones if it has a backslash."


@dataclass(frozen=True)
class Config:
    """A config whose every key and value has been checked. Without arguments, it is an empty one.

    Attributes:
        path: Its file, to whose folder its paths are relative.
        top_level: By name, the options for every command that has them.
        tables: Each command's own, by its name. False switches a top-level one off.
    """

    path: Path = Path()
    top_level: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | Path | None) -> Self:
        """The one in the file at `path`, if that is given."""
        if path is None:
            return cls()
        config = cls(Path(path).expanduser())
        for statement in _statements(config.path):
            for key, value in statement.items():
                # `audience` and `recipe` are both an option and a command.
                if key in COMMANDS and isinstance(value, dict):
                    for table_key, entry in value.items():
                        config._add(key, table_key, entry)
                else:
                    config._add(None, key, value)
        return config

    def under(self, given: Mapping[str, Any], command: str, group: type[Options] | None = None) -> dict[str, Any]:
        """The checked options that are `given` to a `command`, over the config's: all, or those of one `group`."""
        fields = (group or COMMANDS[command]).model_fields
        table = self.tables.get(command, {})
        keys = {name: _top_level_key(name, option) for name, option in fields.items()}
        shared = {name: self.top_level[key] for name, key in keys.items() if key in self.top_level}
        shared = {name: value for name, value in shared.items() if table.get(name) is not False}
        in_table = {name: value for name, value in table.items() if name in fields and value is not False}
        options = merged(shared, in_table, fields)
        self._report_rules(command, fields, given, options)
        # Only what is used is resolved, so that no command needs the password of a database that it does not open.
        options = merged(options, given, fields)
        return options | {name: self._resolved(name, fields[name], options[name]) for name in options.keys() - given}

    def settled(self, command: str, group: type[Group], given: Mapping[str, Any]) -> Group:
        """For Python: the options of one `group` that are `given`, over those that it has for the `command`."""
        return group.of(**self.under(group.check_each(given), command, group))

    def sets(self, command: str, name: str) -> bool:
        """Whether it gives the `command` a value for the option of this `name`."""
        return bool(self.tables.get(command, {}).get(name, self.top_level.get(name)))

    def _add(self, command: str | None, key: str, value: Any) -> None:
        where = f"{self.path}: {key}" if command is None else f"{self.path}: {key} in [{command}]"
        each_text(value, lambda text: each_password(text, lambda password: _refuse_literal(password, where)))
        options = self.top_level if command is None else self.tables.setdefault(command, {})
        fields = TOP_LEVEL if command is None else COMMANDS[command].model_fields
        name = _names_by_key(fields, with_flags=command is not None).get(key)
        if command is not None and value is False and key in TOP_LEVEL:
            options[key] = False
            return
        if name is None:
            raise InputError(f"{where} {_why_unknown(key, fields, command)}")
        _check_kind(fields[name], value, where)
        value = checked(fields[name], value, where)
        if name in options:
            value = _repeated(name, fields[name], options[name], value, where)
        options[name] = value

    def _resolved(self, name: str, option: FieldInfo, value: Any) -> Any:
        location = mark_of(option, Location)
        if location is None:
            return value
        folder = self.path.parent
        value = each_text(value, lambda text: expanded(text, f"{self.path}: {key_of(name)}"))
        return each_text(value, lambda text: location.moved(text, folder, lambda path: str(folder / path)))

    def _report_rules(
        self, command: str, fields: Mapping[str, FieldInfo], given: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        """Say which of the shop's rules do not hold this time."""
        names = {_top_level_key(name, option): name for name, option in fields.items()}
        makes_lists = COMMANDS[command].makes_lists and "deny" in fields  # and not just another part of its options
        table = self.tables.get(command, {})
        for rule, option in ShopRules.model_fields.items():
            name = names.get(rule)
            is_expected = makes_lists and self.top_level.get(rule) and table.get(rule) is not False
            if name is None and is_expected:
                logger.warning("%s: the rule %s does not apply to %s.", self.path, rule, command)
            if name and name in given and options.get(name) and not adds_up(rule, option):
                logger.warning("%s: the rule %s gives way to the one that was given.", self.path, rule)


def _statements(path: Path) -> Iterator[dict[str, Any]]:
    """What each line says, with those that continue it. A key may come again, as that of a pasted answer does."""
    header = ""
    lines: list[str] = []
    for number, line in enumerate(_text_of(path).split("\n"), 1):
        lines.append(f"{line}\n")
        if len(lines) > 1 and not _MAY_CLOSE.search(line):
            continue
        text = "".join(lines)
        is_header = text.lstrip().startswith("[")
        try:
            statement = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            reason, _, place = str(error).rpartition(" (at ")
            if place.startswith("end of document"):
                continue
            raise InputError(f"{path}, line {number - len(lines) + 1}, is not valid TOML: {reason}. {_QUOTE}") from None
        if is_header:
            header = text
        elif statement:
            yield tomllib.loads(header + text)
        lines = []
    if lines:
        raise InputError(f"{path}, line {number - len(lines) + 1}: a quote or a bracket is never closed.")


def _text_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_LETTERS + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The config {path} is not text in UTF-8. Save it as that.") from None
    if len(text) > _MOST_LETTERS:
        raise InputError(f"{path} is too large to be a config.")
    return text


def _top_level_key(name: str, option: FieldInfo) -> str | None:
    key = usage_of(option).top_level
    if key is True:
        return name
    return key or None


def _names_by_key(fields: Mapping[str, FieldInfo], with_flags: bool) -> dict[str, str]:
    """In a command's table an option may go by its flag, as `out` does for the `model` of `fit`."""
    names = {key: name for name in fields for key in (name, key_of(name))}
    flags = {flag_of(name, option).lstrip("-").replace("-", "_"): name for name, option in fields.items()}
    return flags | names if with_flags else names


def _why_unknown(key: str, fields: Mapping[str, FieldInfo], command: str | None) -> str:
    owners = [name for name, group in COMMANDS.items() if key in _names_by_key(group.model_fields, with_flags=True)]
    tables = " or ".join(f"[{owner}]" for owner in owners if owner != "init")
    if command is not None and key in TOP_LEVEL:
        return f"is no option of {command}. Move it to the top of the file, above every [table]."
    if tables:
        place = "cannot stand at the top level" if command is None else f"is no option of {command}"
        return f"{place}. It belongs under {tables}."
    known = [*map(key_of, fields), *(COMMANDS if command is None else ())]
    return f"is an unknown key.{near_match(key, known)}"


def _refuse_literal(password: str, where: str) -> str:
    if not is_variable(password):
        raise InputError(
            f"{where} holds a password, which a config must not. "
            "Write ${NEXTPICK_DB_PASSWORD} in its place, and set that environment variable."
        )
    return password


def _check_kind(option: FieldInfo, value: Any, where: str) -> None:
    """Python may give a frame for a file, or True for 1. A config may not."""
    if isinstance(value, bool) and option.annotation is not bool:
        raise InputError(f"{where} takes a value, and not true or false.")
    if mark_of(option, Location) is None:
        return
    texts = [value]
    if usage_of(option).repeated and isinstance(value, list | dict):
        texts = list(value.values() if isinstance(value, dict) else value)
    if not all(isinstance(text, str) and text.strip() and "\0" not in text for text in texts):
        raise InputError(f"{where} takes {'paths' if usage_of(option).repeated else 'one path'} in quotes.")


def _repeated(name: str, option: FieldInfo, first: Any, second: Any, where: str) -> Any:
    are_tables = isinstance(first, dict) and isinstance(second, dict)  # whose lines come one by one
    if not are_tables and (first is False or not adds_up(name, option)):
        raise InputError(f"{where} is given twice. Keep one.")
    shared_keys = first.keys() & second.keys() if are_tables else ()
    for key in shared_keys:
        if first[key] != second[key]:
            raise InputError(f"{where} has both {first[key]} and {second[key]} for {key!r}. Keep one.")
    return added(first, second)
