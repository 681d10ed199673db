"""How an option is declared, and the spellings that its value may have."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from nextpick.errors import InputError
from nextpick.settings import Settings, explain_invalid

Group = TypeVar("Group", bound="Options")
Mark = TypeVar("Mark")


@dataclass(frozen=True)
class Usage:
    """How an option is given, where its name and its type do not say.

    Attributes:
        metavar: What stands for its value in the help.
        flag: Its flag, if that is not made from its name.
        positional: Whether it is an argument of the command, and no flag.
        repeated: Whether it may be given several times.
        top_level: The config's top-level key that sets it, if that is not its name. False is for none.
        whole: Whether a dict replaces that of the config, and does not add to it.
        http: Its type in a request, with its limits.
        title: That of the group which declares it.
    """

    metavar: str | None = None
    flag: str | None = None
    positional: bool = False
    repeated: bool = False
    top_level: str | bool = True
    whole: bool = False
    http: Any = None
    title: str | None = None


@dataclass(frozen=True)
class PythonType:
    """Marks a type with the `text` of the annotation for all that a Python caller may give in its place."""

    text: str


class Options(Settings):
    """A group of options. The field `time_format` is the flag `--time-format` and the config's key `time_format`.

    The help lists its fields under its `title`, or else under the first line of its docstring.
    """

    title: ClassVar[str | None] = None

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        title = cls.title or (cls.__doc__ or "").partition("\n")[0].removesuffix(".")
        for field in cls.model_fields.values():
            if usage_of(field).title is None:
                field.metadata = [*field.metadata, replace(usage_of(field), title=title)]

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        """From what a user has `given`, checked. An option that is None was not given."""
        cls._check_names(given)
        try:
            return cls.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            raise InputError(explain_invalid(error)) from None

    @classmethod
    def check_each(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that are `given`, each checked alone, since a config may have the others."""
        cls._check_names(given)
        return {
            name: checked(cls.model_fields[name], value, name) for name, value in given.items() if value is not None
        }

    @classmethod
    def _check_names(cls, names: Iterable[str]) -> None:
        for name in set(names) - cls.model_fields.keys():
            raise TypeError(f"There is no argument {name!r} here.{near_match(name, cls.model_fields)}")

    def given(self, group: type["Options"] | None = None) -> dict[str, Any]:
        """By name, the options that were given: all, or those that the `group` has too."""
        names = (group or type(self)).model_fields
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def part(self, group: type[Group]) -> Group:
        """Those of the given options that the `group` has too, as one of it."""
        return group.of(**self.given(group))


def option(description: str, metavar: str | None = None, default: Any = None, **usage: Any) -> Any:
    """The field of an option. With `...` as the `default` it must be given. `Usage` has the other arguments."""
    field: Any = Field(default=default, description=description)
    field.metadata.append(Usage(metavar, **usage))
    return field


def mark_of(field: FieldInfo, kind: type[Mark]) -> Mark | None:
    """The `field`'s last mark of this `kind`, if it has one."""
    return next((mark for mark in reversed(field.metadata) if isinstance(mark, kind)), None)


def usage_of(field: FieldInfo) -> Usage:
    """How the option of this `field` is given."""
    return mark_of(field, Usage) or Usage()


def key_of(name: str) -> str:
    """An option's `name` without the underscore that keeps it from being a word of Python's."""
    return name.removesuffix("_")


def flag_of(name: str, field: FieldInfo) -> str:
    """The flag of the option with this `name` and `field`, or what the help calls it if it is an argument."""
    usage = usage_of(field)
    if usage.positional:
        return usage.metavar or name.upper()
    return usage.flag or f"--{key_of(name).replace('_', '-')}"


def with_fields(group: type[Group], fields: Mapping[str, Any]) -> type[Group]:
    """The `group`, with further or other `fields`: each a type and a `Field`, by name."""
    return create_model(group.__name__, __base__=group, __module__=group.__module__, __doc__=group.__doc__, **fields)


def borrowing(lender: type[Options], *names: str, but: Collection[str] = ()) -> Callable[[type[Group]], type[Group]]:
    """Gives a group the `lender`'s options with these `names`, or else all `but` some. `Options.part` reads them."""
    fields = {name: lender.model_fields[name] for name in names or lender.model_fields if name not in but}
    declared = {
        name: (_type_of(field), Field(field.default, description=field.description)) for name, field in fields.items()
    }
    return lambda group: with_fields(group, declared)


def checked(field: FieldInfo, value: Any, where: str) -> Any:
    """One `value`, as its `field` takes it. An error starts with `where` it was given."""
    try:
        return TypeAdapter(_type_of(field), config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        choices = re.findall(r"'(.*?)'", problem.get("ctx", {}).get("expected", ""))
        hint = near_match(str(problem["input"]), choices)
        example = usage_of(field).metavar or ""
        if problem["type"] == "string_type" and example[:1].isdigit():  # a number without its unit
            hint = f" Write it like {example}."
        reason = explain_invalid(error).partition("\n")[0].removesuffix(".")
        raise InputError(f"{where}: {reason}.{hint}") from None


def near_match(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the one of the `known` words that is most like a `word`, if any is."""
    matches = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def _type_of(field: FieldInfo) -> Any:
    return Annotated[field.annotation, *field.metadata]


def _as_names(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif not isinstance(value, Iterable):
        value = [value]
    texts = (str(name).strip() for name in value)
    return tuple(filter(None, texts))


def _as_pairs(value: Any) -> Any:
    """A name may hold commas, so only one that follows a value ends a pair."""
    if isinstance(value, Mapping):
        return {str(name).strip(): entry for name, entry in value.items()}
    if not isinstance(value, str) or not re.fullmatch(r"(?s).+=[^=,]+,?", value):
        raise ValueError(f"{value!r} is not written like name=value,name=value")
    return {name.strip(): entry.strip() for name, entry in re.findall(r"(?s)(.+?)=([^=,]+)(?:,|$)", value)}


def _as_several(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


_TEXTS = PythonType("str | Iterable[str]")
PAIRS = BeforeValidator(_as_pairs)  # for a dict that may be one text like a=1,b=2
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names), _TEXTS]  # a list, or one text with commas
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_several), _TEXTS]  # a list, or one text
