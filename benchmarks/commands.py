"""Whole runs of `fit` and `recommend`, as a user types them. Each starts with no model and no cached signals."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from measuring import Row, measured, nextpick
from serving import latency

from nextpick.evaluation.scoring import score

FAST = ("--preset", "fast")
SESSIONS = ("--task", "session", "-k", 20, "--targets", "click=0.1,cart=0.3,order=0.6")


class Cost(NamedTuple):
    fit: float  # seconds
    recommend: float
    gigabytes: float
    model: float  # gigabytes on disk

    @property
    def seconds(self) -> float:
        return self.fit + self.recommend

    @property
    def row(self) -> Row:
        return {"fit s": self.fit, "recommend s": self.recommend, "peak GB": self.gigabytes, "model GB": self.model}


def _run(work: Path, fit: tuple[object, ...], recommend: tuple[object, ...] = ()) -> Cost:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        model = Path(folder) / "model"
        fitting = nextpick("fit", *fit, "--out", model)
        listing = nextpick("recommend", model, *recommend, "--out", work / "lists.parquet")
        size = sum(file.stat().st_size for file in model.rglob("*") if file.is_file())
    return Cost(fitting[0], listing[0], max(fitting[1], listing[1]), size / 1e9)


def _sessions(work: Path, log: Path, preset: str = "fast", options: tuple[object, ...] = ()) -> Cost:
    fit = (log / "train", *SESSIONS, "--preset", preset, *options)
    return _run(work, fit, ("--history", log / "history.parquet", *options))


def purchase_options(log: Path) -> tuple[object, ...]:
    tables = "--items", log / "items.parquet", "--users", log / "users.parquet"
    return next(log.glob("train*")), "--task", "purchase", "--horizon", "7d", "-k", 12, *tables


def sessions(work: Path, log: Path, preset: str, memory: str) -> Iterator[Row]:
    yield _sessions(work, log, preset, ("--memory", memory)).row


def solution(work: Path, log: Path, recipe: str, memory: str, *budget: str) -> Iterator[Row]:
    fit = (log / "train", *SESSIONS, "--recipe", recipe, "--memory", memory, *budget)
    yield _run(work, fit, ("--history", log / "history.parquet", "--memory", memory)).row


def competition(work: Path, name: str, folder: Path) -> Iterator[Row]:
    options = ("--recipe", name, "--memory", "8GB", "--out", work / "submission.csv")
    yield dict(zip(("s", "peak GB"), nextpick("kaggle", name, folder, *options), strict=True))


def on_dask(work: Path, small: Path, large: Path) -> Iterator[Row]:
    """The memory is the client's."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit="4GB"
    ) as cluster:
        options = ("--scheduler", cluster.scheduler_address, "--shared", work)
        less, more = (_sessions(work, log, options=options) for log in (small, large))
    yield from (less.row, more.row, {"memory ratio": more.gigabytes / less.gigabytes})


def purchases(work: Path, log: Path) -> Iterator[Row]:
    yield _run(work, (*purchase_options(log), *FAST)).row


def scaling(work: Path, small: Path, large: Path) -> Iterator[Row]:
    _sessions(work, small)  # compiles the kernels, which would flatter the ratio
    less, more = _sessions(work, small), _sessions(work, large)
    yield from (less.row, more.row)
    yield {"time ratio": more.seconds / less.seconds, "memory ratio": more.gigabytes / less.gigabytes}


def two_stage(work: Path, log: Path, rectools_python: Path) -> Iterator[Row]:
    """The better of two runs of each, so that compiling and cold files are left out."""
    lists, script = work / "lists.parquet", Path(__file__).with_name("rectools_two_stage.py")
    ours = min(_run(work, (*purchase_options(log), *FAST), ("--for", log / "for.parquet")).seconds for _ in range(2))
    yield {"nextpick s": ours, "MAP@12": score(lists, log / "truth.parquet", "map@12").value}
    theirs = min(measured(rectools_python, script, log, lists)[0] for _ in range(2))
    yield {"RecTools s": theirs, "MAP@12": score(lists, log / "truth.parquet", "map@12").value, "ratio": theirs / ours}


def serving(work: Path, log: Path) -> Iterator[Row]:
    nextpick("fit", *purchase_options(log), "--out", work / "served")
    yield from latency(work / "served")
