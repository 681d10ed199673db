"""The quality table: nextpick's commands and the baselines on each case, scored on its truth.

    python benchmarks/quality.py [CASE...] [--cases DIR] [--with balanced --with best --with baselines]

--with also takes a recipe. Without --cases, the data is downloaded and cut.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import baselines
import numpy as np
import polars as pl
from cases import CASES, Case
from gated_loaders import NotDownloaded
from loaders import prepared
from measuring import Row, nextpick

from nextpick.evaluation.scoring import score

METHODS = ("baselines", "balanced")


def scored(case: Case, folder: Path, lists: pl.DataFrame) -> float:
    truth = pl.read_parquet(folder / "truth.parquet")
    if case.is_audience:
        lists, truth = (table.rename({"user": "item", "item": "user"}) for table in (lists, truth))
    everyone = folder / "for.parquet" if case.metric.startswith(("f1", "map-all")) else None
    return score(lists, truth, case.metric, targets=case.targets, users=everyone).value


def by_nextpick(case: Case, folder: Path, recipe: str) -> tuple[pl.DataFrame, float]:
    """The lists, and the seconds of both commands."""

    def files(*stems: str) -> list[object]:
        present = [stem for stem in stems if (folder / f"{stem}.parquet").exists()]
        return [part for stem in present for part in (f"--{stem}", folder / f"{stem}.parquet")]

    with tempfile.TemporaryDirectory() as scratch:
        model, out = Path(scratch, "model"), Path(scratch, "lists.parquet")
        options = (*case.fit_options, *files("items", "users"), "--recipe", recipe, "--out", model)
        seconds = nextpick("fit", folder / "train.parquet", *options)[0]
        command = ("audience", model, "-k", case.k) if case.is_audience else ("recommend", model)
        seconds += nextpick(*command, *files("for", "history", "cart"), "--out", out)[0]
        return pl.read_parquet(out), seconds


def measure(case: Case, folder: Path, methods: Sequence[str]) -> Row:
    row = {}
    for method in methods:
        if method == "baselines":
            row |= {name: scored(case, folder, lists) for name, lists in baselines.both(case, folder).items()}
        else:
            lists, seconds = by_nextpick(case, folder, method)
            row |= {method: scored(case, folder, lists), f"{method} s": seconds}
    return row


def table(names: Sequence[str], methods: Sequence[str], data: Path, given: Path | None) -> Iterator[Row]:
    """A row for each case, from its folder in `given` if it has one. It is the mean over the case's splits."""
    for name in names:
        case = CASES[name]
        splits = [f"{name}-{split}" for split in range(case.splits)] if case.splits > 1 else [name]
        is_given = given is not None and (given / splits[0]).is_dir()
        try:
            folders = [given / split if is_given else prepared(split, data) for split in splits]
        except NotDownloaded as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        rows = [measure(case, folder, methods) for folder in folders]
        yield {f"{name} {label}": float(np.mean([row[label] for row in rows])) for label in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="CASE")
    parser.add_argument("--cases", type=Path, help="a folder of prepared cases")
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--with", dest="methods", action="append", metavar="METHOD")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}; choose from {', '.join(CASES)}")
    for row in table(options.names or list(CASES), options.methods or METHODS, options.data, options.cases):
        print(", ".join(f"{label} {value:.4g}" for label, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
