"""After `nextpick compile`, nothing is left to compile."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import nextpick
from nextpick import NextpickError, compiling
from nextpick.kernels.signatures import recorded_calls, spelt

CALLS = [call for calls in recorded_calls().values() for call in calls]
OUTDATED = "Run: python tests/kernels/record_signatures.py"


def test_every_kernel_is_recorded():
    package = Path(nextpick.__file__).parent
    defined = {
        f"nextpick.{'.'.join(file.relative_to(package).with_suffix('').parts)}:{name}"
        for file in package.rglob("*.py")
        for name in re.findall(r"^@\w*kernel\ndef (\w+)", file.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert defined == {call.name for call in CALLS}, OUTDATED


def test_the_product_calls_kernels_only_with_the_recorded_types(tmp_path):
    script = Path(__file__).with_name("record_signatures.py")
    subprocess.run([sys.executable, script, tmp_path / "used.json"], check=True)
    used = [tuple(call) for calls in json.loads((tmp_path / "used.json").read_text()).values() for call in calls]
    assert [call for call in used if call not in CALLS] == [], OUTDATED


def test_recorded_types_are_read_back_as_they_were():
    for call in CALLS:
        call.compile()
        assert call.arguments in [list(map(spelt, signature)) for signature in call.kernel.signatures]


def test_the_command_says_when_nothing_can_be_kept(monkeypatch):
    assert compiling.compile_all() == len(CALLS)
    monkeypatch.setattr(compiling, "is_kept", lambda kernel: False)
    with pytest.raises(NextpickError, match="Set NUMBA_CACHE_DIR"):
        compiling.compile_all()


@pytest.mark.parametrize(("is_first", "wanted", "helpers"), [(True, True, 2), (False, True, 0), (True, False, 0)])
def test_only_a_first_fit_gets_help_and_that_ends_with_it(monkeypatch, is_first, wanted, helpers):
    monkeypatch.setattr(compiling, "is_kept", lambda kernel: not is_first)
    monkeypatch.setattr(compiling, "_affordable", lambda: 3)
    before = set(psutil.Process().children())
    with compiling.compiling_ahead(wanted):
        started = set(psutil.Process().children()) - before
    assert len(started) == helpers
    assert not any(process.is_running() for process in started)
