"""A digest of all that goes into a compiled kernel, which follows the names that it uses through the whole package."""

import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), slice, np.generic, np.dtype, numba.types.Type)


def kernel_digest(kernel: Any) -> str:
    """Changes with the kernel's code and options, and with those of every helper, class and constant that it reaches.

    It is taken from the objects in memory, so it stays true if the files are upgraded under a running process.
    """
    package = kernel.py_func.__module__.partition(".")[0]
    parts = [sys.version, numba.__version__, np.__version__, *_describe(kernel, package, set())]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _describe(value: Any, package: str, seen: set[FunctionType]) -> Iterator[str]:
    """Text that is the same in every process, and differs if the value would compile differently."""
    inner: list[object] = []
    yield type(value).__name__
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, tuple | list):
        inner = [*getattr(value, "_fields", ()), *value]
    elif isinstance(value, set | frozenset):
        inner = sorted(value, key=repr)
    elif isinstance(value, dict):
        inner = [*sorted(value.items())]
    elif isinstance(value, CodeType):
        inner = [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
    elif is_jitted(value):
        inner = [value.targetoptions, value.locals, value.py_func]
    elif hasattr(value, "__wrapped__") and _is_in(value.__wrapped__.__module__, package):  # an intrinsic
        inner = [value.__wrapped__]
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type) and hasattr(value, "_field_defaults"):  # a NamedTuple
        inner = [value.__module__, value.__name__, vars(value)["_fields"], value._field_defaults]
    elif isinstance(value, FunctionType) and _is_in(value.__module__, package):
        yield f"{value.__module__}.{value.__qualname__}"
        if value not in seen:
            seen.add(value)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            inner = [value.__code__, value.__defaults__, value.__kwdefaults__, closure, _globals_of(value, package)]
    elif callable(value) and hasattr(value, "__name__") and not _is_in(getattr(value, "__module__", ""), package):
        yield value.__name__  # a library's own, which its version stands for
    else:
        raise TypeError(f"A kernel uses a {type(value).__name__}, whose changes the kernel cache cannot follow.")
    yield str(len(inner))
    for part in inner:
        yield from _describe(part, package, seen)


def _globals_of(function: FunctionType, package: str) -> dict[str, object]:
    """What the function's names could mean, also as attributes of the package's modules."""
    names = set(_names_in(function.__code__))
    values = {}
    scopes = {"": function.__globals__}
    visited = set()
    while scopes:
        prefix, scope = scopes.popitem()
        for name in sorted(names & scope.keys()):
            value = scope[name]
            values[prefix + name] = value
            if isinstance(value, ModuleType) and _is_in(value.__name__, package) and value not in visited:
                visited.add(value)
                scopes[f"{value.__name__}."] = vars(value)
    return values


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_in(module: str | None, package: str) -> bool:
    return (module or "").partition(".")[0] == package
