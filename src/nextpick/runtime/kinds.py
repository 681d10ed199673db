"""A recipe and a saved model name a part by its `kind` alone, so a kind must stand for exactly one class."""

import inspect
from typing import Any, ClassVar, Self

from pydantic import model_validator

from nextpick.errors import InputError
from nextpick.settings import Settings

_SCRIPTS = ("__main__", "__mp_main__")


class Registered(Settings):
    """Settings whose class is found again by `kind`. A subclass that sets none can only be a base for others."""

    kinds: ClassVar[dict[str, Any]]  # each family of parts has its own

    kind: str

    def __init__(self, /, **settings: Any) -> None:
        _check_kind(type(self), settings.get("kind"))  # here, since pydantic would wrap the error
        super().__init__(**settings)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        if (kind := _own_kind(cls)) is not None:
            register(cls.kinds, kind, cls)

    @model_validator(mode="after")
    def _keep_kind(self) -> Self:
        """Also runs as a part joins a recipe, which catches a copy that was given another kind."""
        _check_kind(type(self), self.kind)
        return self


def register(kinds: dict[str, Any], kind: str, part: type) -> None:
    """Enter a class under its kind, which must be free or belong to an earlier definition of the same class."""
    holder = kinds.get(kind)
    if holder is not None and not _redefines(part, holder):
        raise InputError(
            f"{part.__name__} cannot have the kind {kind!r}, which belongs to {holder.__module__}.{holder.__name__}. "
            "Give it a kind of its own."
        )
    kinds[kind] = part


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
