"""Latency, the most requests a second, and a soak, for one worker on 127.0.0.1 and a model of your own.

    python benchmarks/serving.py MODEL [--history FILE] [--soak MINUTES]

Requests name the model's known users, or send the sessions of --history. They leave on a fixed schedule, and each is
timed from the moment it was due, so a slow answer counts against those that queue behind it.
"""

import argparse
import asyncio
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measuring import Row

from nextpick import Recommender

CONNECTIONS = 16
BAD = [b"{", b'{"k": 0}', b'{"history": [{"item": "a", "time": "soon"}]}', b'{"where": ["?"]}']
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def bodies(model: Path, history: str | None) -> list[bytes]:
    if history is None:
        queries = Recommender.load(model).model.data.users.values.to_frame("user")
    else:
        events = pl.read_parquet(history)
        queries = events.group_by("user", maintain_order=True).agg(history=pl.struct(pl.exclude("user")))
    return queries.sample(min(5000, len(queries)), shuffle=True, seed=0).write_ndjson().encode().splitlines()


async def send(connection: Connection, body: bytes, line: bytes = b"POST /recommend") -> int:
    """A minimal client, which leaves the cores to the server."""
    reader, writer = connection
    head = b"%s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    writer.write(head % (line, len(body)) + body)
    answer = (await reader.readuntil(b"\r\n\r\n")).lower()
    await reader.readexactly(int(answer.split(b"content-length: ")[1].split(b"\r\n")[0]))
    return int(answer.split()[1])


async def load(port: int, requests: list[bytes], rate: float | None, seconds: float) -> tuple[list[float], int]:
    """The good requests' milliseconds, and how many got the wrong status. With no rate, as fast as it goes."""
    started, queue = time.perf_counter(), enumerate(cycle(requests))
    latencies, wrong = [], 0

    async def client() -> None:
        nonlocal wrong
        connection = await asyncio.open_connection("127.0.0.1", port)
        for number, body in queue:
            due = started + number / rate if rate else time.perf_counter()
            if due - started >= seconds:
                break
            await asyncio.sleep(max(0, due - time.perf_counter() - 0.001))  # the loop wakes up to 1 ms late
            due = min(due, time.perf_counter())
            wrong += await send(connection, body) != (422 if body in BAD else 200)
            latencies.append(1000 * (time.perf_counter() - due))
        connection[1].close()

    await asyncio.gather(*(client() for _ in range(CONNECTIONS)))
    return latencies, wrong


async def wait_for_health(port: int) -> None:
    for _ in range(3000):
        await asyncio.sleep(0.1)
        try:
            if await send(await asyncio.open_connection("127.0.0.1", port), b"", b"GET /health") == 200:
                return
        except OSError:
            continue
    sys.exit("The server never became healthy.")


async def measure(port: int, requests: list[bytes], rate: float, seconds: float) -> Row:
    latencies, wrong = await load(port, requests, rate, seconds)
    flat_out, more_wrong = await load(port, requests, None, seconds / 4)
    median, tail = np.percentile(latencies, [50, 99]).round(1)
    return {
        "p50 ms": median,
        "p99 ms": tail,
        "most a second": len(flat_out) * 4 // seconds,
        "wrong": wrong + more_wrong,
    }


async def soak(port: int, requests: list[bytes], folder: Path, server: psutil.Process, minutes: int) -> None:
    """100 requests a second, one in ten of them bad. Three times a minute, an update or a rollback."""
    mixed = [BAD[at // 10 % len(BAD)] if at % 10 == 0 else body for at, body in enumerate(requests)]
    for turn in range(3 * minutes):
        change = ["rollback", folder] if turn % 3 == 2 else ["update", folder, _new_events(folder, turn)]
        changing = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "nextpick", *change, stderr=subprocess.DEVNULL
        )
        latencies, wrong = await load(port, mixed, 100, 20)
        row = {"turn": turn, change[0]: await changing.wait() == 0, "requests": len(latencies), "wrong": wrong}
        print(json.dumps(row | {"MB": server.memory_info().rss >> 20}), flush=True)


def _new_events(folder: Path, seed: int) -> Path:
    """A file in which a hundred of the model's events happen again, just after its cutoff."""
    model = Recommender.load(folder).model
    data = model.data
    drawn = np.random.default_rng(seed).integers(len(data.log), size=100)
    events = {
        "user": data.users.decode(data.log.row[drawn]),
        "item": data.items.decode(data.log.item[drawn]),
        "time": np.full(len(drawn), model.now + 1, "datetime64[ms]"),
    }
    if data.schema.has_events:
        events["event"] = pl.Series(data.schema.events).gather(data.log.event[drawn])
    pl.DataFrame(events).write_parquet(folder.with_name("new.parquet"))
    return folder.with_name("new.parquet")


@contextmanager
def served(
    model: Path, python: str | Path = sys.executable, options: Sequence[str] = ()
) -> Iterator[tuple[int, Path, psutil.Process]]:
    """The port, folder and process of a healthy server with a copy of the model."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(model, Path(scratch, "model"))
        command = [python, "-m", "nextpick", "serve", folder, "--port", str(port), *options]
        server = psutil.Popen(command, stdin=subprocess.DEVNULL)
        try:
            asyncio.run(wait_for_health(port))
            yield port, folder, server
        finally:
            with suppress(psutil.NoSuchProcess):  # the caller may have killed it
                server.terminate()
            server.wait()


def latency(
    model: Path, history: str | None = None, rate: float = 500, seconds: float = 20, runs: int = 3
) -> Iterator[Row]:
    requests = bodies(model, history)
    with served(model) as (port, _, server):
        for _ in range(runs):
            yield asyncio.run(measure(port, requests, rate, seconds)) | {"MB": server.memory_info().rss >> 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--history", help="a Parquet log of sessions to send")
    parser.add_argument("--rate", type=float, default=500, help="requests a second")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--soak", type=int, metavar="MINUTES")
    options = parser.parse_args()
    if options.soak:
        with served(options.model) as (port, folder, server):
            asyncio.run(soak(port, bodies(options.model, options.history), folder, server, options.soak))
        return
    for row in latency(options.model, options.history, options.rate, options.seconds, options.runs):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
