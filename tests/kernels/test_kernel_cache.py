"""Compiled kernels are reused until anything that went into them changes."""

import importlib
import os
import pkgutil
import subprocess
import sys

import pytest

import nextpick
from nextpick.kernels.cache import KernelCache
from nextpick.kernels.digests import kernel_digest

FILES = {
    "__init__.py": "",
    "constants.py": "SCALE = 10\nSHIFT = 1000\nUNUSED = 5\n",
    "pairs.py": """
from typing import NamedTuple
class Pair(NamedTuple):
    left: int; right: int
""",
    "helpers.py": """
from nextpick.kernels.arrays import helper
from shop.constants import SCALE
@helper
def scaled(value):
    return SCALE * value
""",
    "kernels.py": """
from nextpick.kernels.arrays import kernel
from shop import constants
from shop.helpers import scaled
@kernel
def total(pair):
    return scaled(pair.left) + constants.SHIFT
""",
}
CALL = """
from shop import kernels, pairs
total = getattr(kernels, "total", None) or kernels.renamed
print(total(pairs.Pair(left=3, right=4)), len(total.stats.cache_hits))
"""


class Package:
    """A few modules with a kernel, which is called in a new process each time."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "shop"
        self.folder.mkdir()
        for name, text in FILES.items():
            (self.folder / name).write_text(text)

    def edit(self, name, old, new):
        file = self.folder / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def call(self, before="", **variables):
        """The kernel's result, and whether it came from the cache."""
        inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        environment = inherited | {"XDG_CACHE_HOME": str(self.root / "home"), **variables}
        printed = subprocess.check_output([sys.executable, "-B", "-c", before + CALL], cwd=self.root, env=environment)
        result, hits = map(int, printed.split())
        return result, bool(hits)

    def entries(self):
        return sorted(self.root.rglob("*.nb[ic]"))


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_a_change_in_any_file_that_a_kernel_reaches_compiles_it_again(package):
    assert package.call() == (1030, False)
    assert package.call() == (1030, True)
    package.edit("helpers.py", "SCALE * value", "SCALE + value")
    assert package.call() == (1013, False)
    package.edit("constants.py", "SCALE = 10", "SCALE = 20")
    assert package.call() == (1023, False)
    package.edit("constants.py", "SHIFT = 1000", "SHIFT = 2000")
    assert package.call() == (2023, False)
    assert len(package.entries()) == 2
    package.edit("pairs.py", "left: int; right: int", "right: int; left: int")
    assert package.call() == (2023, False)


def test_other_changes_do_not(package):
    package.call()
    package.edit("constants.py", "UNUSED = 5", "UNUSED = 6")
    package.edit("kernels.py", "@kernel", "# a remark\n@kernel")
    assert package.call() == (1030, True)


def test_entries_of_kernels_that_are_gone_are_removed(package):
    package.call()
    (package.folder / "__pycache__" / "gone.kernel-12.py311.nbi").touch()
    package.edit("kernels.py", "def total", "def renamed")
    package.call()
    assert {entry.name.partition("-")[0] for entry in package.entries()} == {"kernels.renamed"}


def test_a_damaged_entry_is_replaced(package):
    package.call()
    for entry in package.entries():
        entry.write_bytes(b"")
    assert package.call() == (1030, False)
    assert package.call() == (1030, True)


@pytest.mark.skipif(sys.platform != "linux", reason="the home's cache is found by XDG_CACHE_HOME")
def test_the_home_is_used_if_the_install_cannot_be_and_nothing_if_neither_can(package):
    (package.folder / "__pycache__").touch()
    assert package.call(XDG_CACHE_HOME=str(package.folder / "__pycache__")) == (1030, False)
    assert not package.entries()
    assert package.call() == (1030, False)
    assert package.call() == (1030, True)


@pytest.mark.parametrize(
    "change",
    [
        "del caching.CompileResultCacheImpl",
        "del caching.InTreeCacheLocator",
        "del caching.Cache._load_overload",
        "del caching.Cache._index_key",
        "del runtime.rtsys",
    ],
)
def test_a_numba_with_other_internals_only_compiles_again(package, change):
    package.call()
    loaded = "import numba; numba.njit(lambda: 1)(); from numba.core import caching, runtime; "
    assert package.call(loaded + change) == (1030, False)


def test_all_that_the_packages_kernels_use_can_be_followed():
    kernels = set()
    for found in pkgutil.walk_packages(nextpick.__path__, "nextpick."):
        try:
            module = importlib.import_module(found.name)
        except ModuleNotFoundError:  # it needs an extra
            continue
        kernels |= {value for value in vars(module).values() if isinstance(vars_of(value).get("_cache"), KernelCache)}
    assert len({kernel_digest(kernel) for kernel in kernels}) == len(kernels) > 30


def vars_of(value):
    return getattr(value, "__dict__", {})
