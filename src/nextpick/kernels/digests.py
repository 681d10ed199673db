"""A digest of all that can go into a module's kernels: its source, and the helpers and constants that it imports."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import numba
import numpy as np

_DECORATORS = Path(__file__).with_name("arrays.py")  # which set the compiler's options
_PLAIN = (int, float, str, np.generic, np.dtype)


@cache
def module_digest(name: str) -> str:
    """That of the module with this `name`. It is first taken at its first kernel, when its imports have run."""
    module = sys.modules[name]
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    digest.update(_DECORATORS.read_bytes())
    digest.update(Path(str(module.__file__)).read_bytes())
    for key, value in vars(module).items():
        if not key.startswith("__") and (description := _describe(value, name)):
            digest.update(f"{key}={description}".encode())
    return digest.hexdigest()[:16]


def _describe(value: object, importer: str) -> str:
    """What a kernel could take from a global `value` of the `importer`. Of ordinary code, that is nothing."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.tolist()}"
    if isinstance(value, tuple):
        return str([_describe(member, importer) for member in value])
    if isinstance(value, type) and hasattr(value, "_field_defaults"):  # a NamedTuple, which is read by position
        fields = {name: _describe(kind, importer) for name, kind in value.__annotations__.items()}
        return f"{fields} {_describe(tuple(value._field_defaults.values()), importer)}"
    if isinstance(value, ModuleType):
        source = value.__name__
    elif type(value).__module__.startswith("numba."):  # a helper, a kernel or an intrinsic
        source = value.__module__
    else:
        return ""
    in_package = source.partition(".")[0] == importer.partition(".")[0]
    return module_digest(source) if in_package and source != importer else ""
