"""Today's code beside the last release, each with its own default-preset model, in turns within one run.

    python benchmarks/release.py PYTHON CASE -- FIT OPTIONS

PYTHON has the release. CASE is a folder with train.parquet or train/, and with for.parquet or history.parquet.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from measuring import Row, measured
from serving import load, send, served

REQUESTS = 300
ROUNDS = 3
EVENTS_SENT = 3  # with a known user, where the case has no sessions to send


def side_by_side(name: str, release: float, now: float) -> Row:
    return {f"{name}, release": release, "now": now, "ratio": release / now}


def bodies(case: Path) -> dict[str, list[bytes]]:
    events = pl.read_parquet(next(case.glob("train*")), columns=["user", "item"])
    users = pl.read_parquet(case / "for.parquet") if (case / "for.parquet").exists() else events
    known = users.select(pl.col("user").unique().sort()).sample(REQUESTS, with_replacement=True, seed=0)
    if (case / "history.parquet").exists():
        sessions = pl.read_parquet(case / "history.parquet").group_by("user", maintain_order=True)
        continued = sessions.agg(history=pl.struct(pl.exclude("user"))).head(REQUESTS)
    else:
        items = events.select(pl.struct("item")).sample(REQUESTS * EVENTS_SENT, seed=0).to_series()
        continued = known.with_columns(history=items.reshape((REQUESTS, EVENTS_SENT)))
    return {kind: own.write_ndjson().encode().splitlines() for kind, own in (("known", known), ("history", continued))}


async def round_trips(port: int, requests: list[bytes]) -> list[float]:
    connection = await asyncio.open_connection("127.0.0.1", port)
    milliseconds = []
    for body in requests:
        started = time.perf_counter()
        if await send(connection, body) != 200:
            sys.exit(f"Refused: {body!r}")
        milliseconds.append(1000 * (time.perf_counter() - started))
    connection[1].close()
    return milliseconds


def requests(models: dict[Path, Path], case: Path) -> Iterator[Row]:
    """The median round trip of one request at a time, and the time for each when many clients ask at once."""
    with ExitStack() as stack:
        ports = [stack.enter_context(served(model, python))[0] for python, model in models.items()]
        for kind, own in bodies(case).items():
            rounds = [[asyncio.run(round_trips(port, own)) for port in ports] for _ in range(ROUNDS)]
            yield side_by_side(f"{kind} request ms", *np.median(rounds, axis=(0, 2)))
            counts = [[len(asyncio.run(load(port, own, None, 1))[0]) for port in ports] for _ in range(ROUNDS)]
            yield side_by_side(f"{kind} request under load ms", *1000 / np.median(counts, axis=0))


def reasons(models: dict[Path, Path], case: Path, work: Path) -> Iterator[Row]:
    """For the case's sessions, or else for every known user. The better of two runs."""
    asked = ("--history", case / "history.parquet") if (case / "history.parquet").exists() else ()

    def seconds(python: Path, *options: str) -> float:
        command = (python, "-m", "nextpick", "recommend", models[python], *asked, "--out", work / "lists.parquet")
        return min(measured(*command, *options)[0] for _ in range(2))

    release, now = (seconds(python, "--explain") for python in models)
    yield side_by_side("--explain s", release, now) | {"times a plain list": now / seconds(Path(sys.executable))}


def answers(release: Path, case: Path, fit: Sequence[object], work: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        models = {release: Path(folder, "release"), Path(sys.executable): Path(folder, "now")}
        for python, model in models.items():
            measured(python, "-m", "nextpick", "fit", *fit, "--out", model)
        yield from requests(models, case)
        yield from reasons(models, case, work)


def first_run(release: Path, arguments: Sequence[object], work: Path) -> Iterator[Row]:
    """With no kernel compiled. A `fit` writes to a new folder."""
    seconds = []
    for python in (release, sys.executable):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            out = ("--out", Path(folder, "model")) if arguments[0] == "fit" else ()
            cold = os.environ | {"NUMBA_CACHE_DIR": folder}
            seconds.append(measured(python, "-m", "nextpick", *arguments, *out, environment=cold)[0])
    yield side_by_side(f"first {arguments[0]} s", *seconds)


if __name__ == "__main__":
    python, case, _, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        for row in answers(Path(python), Path(case), [next(Path(case).glob("train*")), *options], Path(scratch)):
            print(json.dumps(row), flush=True)
