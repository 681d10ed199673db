"""A recipe and a saved model name a part by its `kind` alone, so a kind must stand for exactly one class."""

import inspect
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field, model_validator

from nextpick.errors import InputError
from nextpick.runtime.plugins import import_kind, installed_kinds
from nextpick.settings import Settings

_SCRIPTS = ("__main__", "__mp_main__")


Part = TypeVar("Part")


class Kinds(dict[str, type[Part]]):
    """The classes of one family of parts, such as the signals, by kind."""

    def register(self, kind: str, part: type[Part]) -> None:
        """Enter a `part` under its `kind`, which must be free or belong to an earlier definition of the same class."""
        holder = self.get(kind)
        if holder is not None and not _redefines(part, holder):
            raise InputError(
                f"{part.__name__} cannot have the kind {kind!r}, which belongs to "
                f"{holder.__module__}.{holder.__name__}. Give it a kind of its own."
            )
        self[kind] = part

    def find(self, kind: object) -> type[Part]:
        """The class with this `kind`, which an installed package's entry point may bring.

        Raises:
            ValueError: There is none.
        """
        if isinstance(kind, str) and kind not in self:
            import_kind(kind)
        if not isinstance(kind, str) or kind not in self:
            raise ValueError(
                f"kind must be one of {', '.join(sorted({*self, *installed_kinds()}))}, not {kind!r}. "
                "For a kind of your own, install its package or name its module with --plugin."
            )
        return self[kind]


class Registered(Settings):
    """Settings whose class is found again by `kind`. A subclass that sets none can only be a base for others."""

    kinds: ClassVar[Kinds[Any]]  # each family of parts has its own

    kind: str = Field(description="Its class's name in recipes and saved models.")

    def __init__(self, /, **settings: Any) -> None:
        _check_kind(type(self), settings.get("kind"))  # here, since pydantic would wrap the error
        super().__init__(**settings)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if (kind := _own_kind(cls)) is not None:
            cls.kinds.register(kind, cls)

    @classmethod
    def from_table(cls, table: object) -> object:
        """The part that a recipe's `table` describes, of the class that its `kind` names. Anything else is kept."""
        if not isinstance(table, dict):
            return table
        return cls.kinds.find(table.get("kind")).model_validate(table)

    @model_validator(mode="after")
    def _keep_kind(self) -> Self:
        """Also runs as a part joins a recipe, which catches a copy that was given another kind."""
        _check_kind(type(self), self.kind)
        return self


def _redefines(new: type, old: type) -> bool:
    """As when a notebook's cell runs again, a module is reloaded, or a script is also imported."""
    if new.__qualname__ != old.__qualname__:
        return False
    if new.__module__ == old.__module__:
        return True
    is_built_in = old.__module__.startswith("nextpick.")
    return not is_built_in and not issubclass(new, old) and (new.__module__ in _SCRIPTS or old.__module__ in _SCRIPTS)


def _own_kind(part: type[Registered]) -> str | None:
    default = part.model_fields["kind"].default
    return default if "kind" in inspect.get_annotations(part) and isinstance(default, str) else None


def _check_kind(part: type[Registered], given: object) -> None:
    kind = _own_kind(part)
    if kind is None:
        raise InputError(
            f"{part.__name__} has no kind of its own, so a saved model could not find it again. "
            'Add a line like `kind: str = "my-name"` to the class.'
        )
    if given not in (None, kind):
        raise InputError(f"The kind of a {part.__name__} is {kind!r}, and cannot be set to {given!r}.")
