"""A plain install, with no extra, on the newest Python that is supported."""

import os
import subprocess
from pathlib import Path

import pytest
from shops import purchases

PYTHON = os.environ.get("NEXTPICK_FRESH_PYTHON")


@pytest.mark.skipif(not PYTHON, reason="it downloads every dependency; set NEXTPICK_FRESH_PYTHON=python3.13 to run it")
def test_a_fresh_environment_installs_reads_parquet_fits_and_reports(tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    purchases().events.write_parquet(tmp_path / "log.parquet")
    run(PYTHON, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--quiet", "--no-compile", Path(__file__).parents[1])
    options = ("log.parquet", "--task", "purchase", "--preset", "fast")
    run("fresh/bin/nextpick", "fit", *options, "--out", "model")
    run("fresh/bin/nextpick", "evaluate", *options, "--folds", "1", "--out", "report")
    assert (tmp_path / "report" / "report.html").exists()
