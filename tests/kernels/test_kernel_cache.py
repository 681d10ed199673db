"""Compiled kernels are reused until anything that went into them changes."""

import os
import subprocess
import sys

import numba
import pytest
from numba.extending import is_jitted

from nextpick.kernels import digests
from nextpick.kernels.arrays import helper
from nextpick.kernels.signatures import recorded_calls

FILES = {
    "__init__.py": "",
    "constants.py": "SCALE = 10\nSHIFT = 1000\n",
    "plain.py": "def five():\n    return 5\n",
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
from shop.pairs import Pair
from shop.plain import five
@kernel
def total(pair: Pair):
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
    package.edit("plain.py", "return 5", "return 6")
    package.edit("pairs.py", "class Pair", "# a remark\nclass Pair")
    assert package.call() == (1030, True)


def test_entries_of_kernels_that_are_gone_are_removed(package):
    package.call()
    package.edit("kernels.py", "def total", "def renamed")
    package.call()
    assert {entry.name.partition("-")[0] for entry in package.entries()} == {"kernels.renamed"}


def test_an_emptied_entry_is_replaced(package):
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


READ_ONLY = "from nextpick.kernels import cache; cache._can_write = lambda folder: False"


def test_a_read_only_folder_is_read_and_other_types_still_compile(package):
    package.call()
    before = {entry: entry.read_bytes() for entry in package.entries()}
    other_types = "; from shop import kernels, pairs; assert kernels.total(pairs.Pair(0.5, 1.0)) == 1005"
    assert package.call(READ_ONLY + other_types) == (1030, True)
    assert {entry: entry.read_bytes() for entry in package.entries()} == before


def test_other_libraries_keep_their_locators():
    assert os.environ.get("NUMBA_CACHE_LOCATOR_CLASSES", "") == numba.config.CACHE_LOCATOR_CLASSES


def test_the_digest_follows_every_global_that_a_kernel_reads():
    pending = [call.kernel for calls in recorded_calls().values() for call in calls]
    seen = set()
    while pending:
        function = pending.pop().py_func
        seen.add(function)
        for name in set(function.__code__.co_names) & function.__globals__.keys():
            value = function.__globals__[name]
            if is_jitted(value):
                pending += [value] * (value.py_func not in seen)
            elif not digests._describe(value, function.__module__):
                home = getattr(value, "__module__", None) or getattr(value, "__name__", "nextpick")
                assert home == function.__module__ or not home.startswith("nextpick"), (function, name)


def test_a_helper_rounds_alike_whichever_kernel_calls_it_first():
    @helper
    def multiply_add(left, right, term):
        return left * right + term

    fused = numba.njit(fastmath={"contract"})(lambda left, right, term: multiply_add(left, right, term))
    assert fused(1 + 2**-30, 1 - 2**-30, -1.0) == 0
