"""The argument types that each kernel is called with, as `signatures.json` lists them.

`python tests/kernels/record_signatures.py` writes that file, and a test fails when it is out of date.
"""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from numba import types

FILE = Path(__file__).with_name("signatures.json")
STAGES = ("every fit", "the default preset", "the rest")  # each has the calls that those before it lack


class Call(NamedTuple):
    """A kernel's name, as in `module:function`, and its arguments' types as `spelt` gives them."""

    name: str
    arguments: list[Any]

    @property
    def kernel(self) -> Any:
        """Numba's dispatcher. Its module is imported if need be."""
        return resolve_name(self.name)

    def compile(self) -> None:
        """Load it from the cache, or else compile it and keep it there."""
        self.kernel.compile(tuple(map(_parsed, self.arguments)))


def recorded_calls() -> dict[str, list[Call]]:
    """By stage, in the order of their first use."""
    return {stage: [Call(*call) for call in calls] for stage, calls in json.loads(FILE.read_bytes()).items()}


def spelt(argument: Any) -> Any:
    """The type of an `argument` as JSON can hold it: text, or for a tuple, its class's name and then its members."""
    if isinstance(argument, types.Array):
        return f"{argument.dtype} {argument.ndim} {argument.layout}" + ("" if argument.mutable else " readonly")
    if isinstance(argument, types.BaseTuple):
        tuple_class = getattr(argument, "instance_class", tuple)
        return [f"{tuple_class.__module__}:{tuple_class.__name__}", *map(spelt, cast(Any, argument))]
    return str(argument)


def _parsed(spelling: Any) -> types.Type:
    if isinstance(spelling, list):
        return types.BaseTuple.from_types(list(map(_parsed, spelling[1:])), resolve_name(spelling[0]))
    name, *array = spelling.split()
    scalar = types.boolean if name == "bool" else getattr(types, name)
    if not array:
        return scalar
    return types.Array(scalar, int(array[0]), array[1], readonly="readonly" in array)
