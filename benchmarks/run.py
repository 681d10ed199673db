"""Run the benchmarks: all of them, or those named. `make bench` installs the peers first.

A log that --data lacks is generated there and kept. A run with no names takes 20 GB of disk and 16 GB of memory.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import catalogue
import commands
import everyday
import live
import loaders
import make_logs
import pairs
import quality
import release
from measuring import Row, measured

SIZES = ("1e5", "1e6", "2e6", "3e6", "1e7", "2e7", "3e7", "217e6", "1e9")
OTTO = ("otto-itemcf", "otto-covisit")
COMPETITIONS = ("instacart", "santander")
# From ten minutes to an hour each, and `billion` needs 65 GB of disk. `variants` needs files from Kaggle.
ONLY_IF_NAMED = ("variants", "otto-balanced", "billion", *OTTO, *COMPETITIONS)


def _generate(competition: str, folder: Path) -> None:
    measured(sys.executable, Path(__file__).with_name(f"make_{competition}.py"), folder)


LOGS: dict[str, Callable[[Path], None]] = {
    **{f"sessions-{size}": partial(make_logs.write_sessions, events=float(size)) for size in SIZES},
    "purchases": make_logs.write_purchases,
    "purchases-6e4": partial(make_logs.write_purchases, rows=60_000, customers=3000),
    "purchases-6e5": partial(make_logs.write_purchases, rows=600_000, customers=30_000),
    **{name: partial(_generate, name) for name in COMPETITIONS},
}


def benchmarks(
    data: Path, work: Path, rectools: Path, released: Path, cases: Path | None
) -> dict[str, Callable[[], Iterator[Row]]]:
    def log(name: str) -> Path:
        if name in loaders.LOADERS:
            return loaders.prepared(name, data)
        if not (data / name).exists():
            LOGS[name](draft := data / f"{name}.partial")
            draft.rename(data / name)
        return data / name

    def case(name: str) -> Path:
        return log(name) if cases is None else cases / name

    def against_release() -> Iterator[Row]:
        yield from release.answers(released, log("journey"), commands.purchase_options(log("journey")), work)
        sessions = log("sessions-1e6")
        yield from release.answers(released, sessions, (sessions / "train", *commands.SESSIONS), work)

    def first_runs() -> Iterator[Row]:
        yield from release.first_run(
            released, ("fit", log("sessions-1e5") / "train", *commands.SESSIONS, *commands.FAST), work
        )
        yield from release.first_run(released, ("demo",), work)

    def otto(recipe: str) -> Iterator[Row]:
        yield from commands.solution(work, log("sessions-2e6"), recipe, "2GB", "--time-budget", "10min")
        yield from commands.solution(work, log("sessions-2e7"), recipe, "8GB")

    def competition(name: str) -> Iterator[Row]:
        return commands.competition(work, name, log(name))

    return {
        "quality": lambda: quality.table(list(quality.CASES), quality.METHODS, data, cases),
        **{recipe: partial(otto, recipe) for recipe in OTTO},
        **{name: partial(competition, name) for name in COMPETITIONS},
        "one-pattern": lambda: pairs.one_pattern(log("sessions-1e7") / "train"),
        "many-patterns": lambda: pairs.many_patterns(log("sessions-1e7") / "train"),
        "cosine": lambda: pairs.cosine(log("sessions-1e7") / "train"),
        "two-stage": lambda: commands.two_stage(work, log("journey"), rectools),
        "serving": lambda: commands.serving(work, log("journey")),
        "live": lambda: live.table(work, log("sessions-1e5"), log("sessions-1e6"), cases),
        "launches": lambda: catalogue.real_launches(case("retail")),
        "exploring": catalogue.exploring,
        "variants": lambda: catalogue.variants(case("hm-week")),
        "ranges": lambda: catalogue.ranges(case("retail")),
        "release": against_release,
        "first-run": first_runs,
        "everyday": lambda: everyday.small_and_tenfold(work, log("purchases-6e4"), log("purchases-6e5")),
        "scaling": lambda: commands.scaling(work, log("sessions-1e6"), log("sessions-1e7")),
        "balanced": lambda: commands.sessions(work, log("sessions-1e7"), "balanced", "2GB"),
        "otto-size": lambda: commands.sessions(work, log("sessions-217e6"), "fast", "4GB"),
        "otto-balanced": lambda: commands.sessions(work, log("sessions-217e6"), "balanced", "12GB"),
        "billion": lambda: commands.sessions(work, log("sessions-1e9"), "fast", "12GB"),
        "dask": lambda: commands.on_dask(work, log("sessions-3e6"), log("sessions-3e7")),
        "hm-size": lambda: commands.purchases(work, log("purchases")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--rectools", type=Path, default=Path("build/rectools/bin/python"), help="a Python that has it")
    parser.add_argument("--release", type=Path, default=Path("build/release/bin/python"), help="a Python that has it")
    parser.add_argument("--cases", type=Path, help="a folder of prepared cases, in place of downloads")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as work:
        known = benchmarks(options.data, Path(work), options.rectools, options.release, options.cases)
        if unknown := set(options.names) - set(known):
            parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(known)}")
        for name in options.names or [name for name in known if name not in ONLY_IF_NAMED]:
            for row in known[name]():
                print(f"{name}:", ", ".join(f"{label} {value:.4g}" for label, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
