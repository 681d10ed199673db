"""What a journal costs one worker on 127.0.0.1, for a model of your own whose log has dates.

    python benchmarks/live.py MODEL [ROW...] [--events 1e7] [--seconds 20]

Events have ids and times, and come from five-step visits that overlap. The journal is a folder beside the model, so
that it is on a real disk. The client runs on the same machine.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import numpy as np
import polars as pl
from commands import SESSIONS
from measuring import Row, nextpick
from replaying import CONTESTANTS, replayed
from serving import bodies, load, send, served

from nextpick import Recommender
from nextpick.serve.messages import MAX_EVENTS

STEPS = 5  # of a visit
OVERLAPPING = 2000  # visits
EVENTS_BESIDE_LISTS = 2000  # a second
RESTART_EVENTS = 1_000_000


def events(model: Path, users: list[str | int] | None = None) -> Iterator[bytes]:
    """Without end, from the model's cutoff on. They are those of the `users`, or else of ever new visitors."""
    loaded = Recommender.load(model).model
    data = loaded.data
    rng = np.random.default_rng(0)
    size = STEPS * OVERLAPPING
    for start in count(loaded.now, size):
        drawn = rng.integers(len(data.log), size=size)
        columns = {
            "id": _tokens(rng, size),
            "item": data.items.decode(data.log.item[drawn]),
            "time": (start + np.arange(size)).astype("datetime64[ms]"),
        }
        if data.schema.has_events:
            columns["event"] = pl.Series(data.schema.events).gather(data.log.event[drawn])
        if users is None:
            columns["visitor"] = _tokens(rng, OVERLAPPING) * STEPS
        else:
            columns["user"] = [users[at] for at in rng.integers(len(users), size=size)]
        yield from pl.DataFrame(columns).write_ndjson().encode().splitlines()


def _tokens(rng: np.random.Generator, number: int) -> list[str]:
    """As long and as scattered as UUIDs, which is the hard case for an index."""
    return rng.bytes(16 * number).hex(" ", 16).split()


def in_requests(stream: Iterator[bytes], size: int, total: int) -> Iterator[bytes]:
    """The bodies that send the next `total` events of a `stream`, `size` at a time."""
    for _ in range(total // size):
        yield b'{"events":[%s]}' % b",".join(islice(stream, size))


async def post(port: int, requests: Iterator[bytes], clients: int, rate: float | None = None) -> float:
    """The seconds until all `requests` are acknowledged. With no `rate` a second, they go as fast as they can."""
    started = time.perf_counter()
    queue = enumerate(requests)

    async def client() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        for number, body in queue:
            if rate:
                await asyncio.sleep(started + number / rate - time.perf_counter())
            if (status := await send(connection, body, b"POST /events")) != 200:
                sys.exit(f"/events gave {status}.")
        connection[1].close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - started


@contextmanager
def new_journal(model: Path) -> Iterator[tuple[str, str]]:
    """The options of a server with an empty journal."""
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        yield "--journal", folder


def batches_and_restart(model: Path) -> Iterator[Row]:
    """Full batches from four clients. The server is then killed, and started again on what they left."""
    requests = list(in_requests(events(model), MAX_EVENTS, RESTART_EVENTS))
    with new_journal(model) as journal:
        with served(model, options=journal) as (port, _, server):
            seconds = asyncio.run(post(port, iter(requests), clients=4))
            server.kill()
        yield {"thousands of events a second in batches": RESTART_EVENTS / seconds / 1000, "must": 20}
        with served(model, options=journal) as (_, _, server):
            ready = time.time() - server.create_time()
        yield {"s until ready with a million events": ready, "must": 30}


def one_a_request(model: Path, total: int = 30_000) -> Iterator[Row]:
    """From 64 clients."""
    requests = list(in_requests(events(model), 1, total))
    with new_journal(model) as journal, served(model, options=journal) as (port, _, _):
        seconds = asyncio.run(post(port, iter(requests), clients=64))
    yield {"events a second, one a request": total / seconds, "must": 1000}


def lists_beside_events(model: Path, seconds: float = 20, batch: int = 20) -> Iterator[Row]:
    """The same requests at the same rate, a third of the most that a worker with no journal answers.

    The events are those of the very users who ask, so nearly every list has some to add to a stored history.
    """
    lists = bodies(model, None)
    with served(model) as (port, _, _):
        rate = len(asyncio.run(load(port, lists, None, seconds / 4))[0]) / (seconds / 4) / 3
        alone = _percentiles(*asyncio.run(load(port, lists, rate, seconds)))
    yield {"lists a second": rate, "p50 ms with no journal": alone[0], "p99 ms": alone[1]}

    stream = events(model, [json.loads(body)["user"] for body in lists])
    requests = list(in_requests(stream, batch, round(EVENTS_BESIDE_LISTS * seconds)))

    async def both(port: int) -> tuple[list[float], int]:
        sending = post(port, iter(requests), clients=16, rate=EVENTS_BESIDE_LISTS / batch)
        return (await asyncio.gather(load(port, lists, rate, seconds), sending))[0]

    with new_journal(model) as journal, served(model, options=journal) as (port, _, _):
        median, tail = _percentiles(*asyncio.run(both(port)))
    label = f"p50 ms beside {EVENTS_BESIDE_LISTS:,} events a second in batches of {batch}"
    yield {label: median, "p99 ms": tail, "ratio": tail / alone[1], "must": 2}


def _percentiles(latencies: list[float], wrong: int) -> list[float]:
    if wrong:
        sys.exit(f"{wrong} lists were refused.")
    return np.percentile(latencies, [50, 99]).tolist()


def memory(model: Path, total: int = 10_000_000) -> Iterator[Row]:
    """The most that the server has held, after a tenth, a half and all of the `total` events."""
    stream = events(model)
    sent = 0
    peak = 0
    with new_journal(model) as journal, served(model, options=journal) as (port, _, server):

        def watched(requests: Iterator[bytes]) -> Iterator[bytes]:
            nonlocal peak
            for request in requests:
                peak = max(peak, server.memory_info().rss)
                yield request

        for mark in (total // 10, total // 2, total):
            seconds = asyncio.run(post(port, watched(in_requests(stream, MAX_EVENTS, mark - sent)), clients=4))
            yield {
                "millions of events": mark / 1e6,
                "MB now": server.memory_info().rss >> 20,
                "peak MB": peak >> 20,
                "journal MB": sum(file.stat().st_size for file in Path(journal[1]).iterdir()) >> 20,
                "thousands a second": (mark - sent) / seconds / 1000,
            }
            sent = mark


def table(work: Path, small: Path, log: Path, cases: Path | None) -> Iterator[Row]:
    """Every row for a model of the sessions in `log`, and then `live-news` if the `cases` have it.

    A fit of the `small` log goes first, so that compiling is left out.
    """
    nextpick("fit", small / "train", *SESSIONS, "--live", "--out", work / "compiling")
    plain = nextpick("fit", log / "train", *SESSIONS, "--out", work / "standing")[0]
    live = nextpick("fit", log / "train", *SESSIONS, "--live", "--out", work / "live")[0]
    yield {"fit s": plain, "fit --live s": live, "ratio": live / plain, "must": 1.5}
    for rows in (batches_and_restart, one_a_request, lists_beside_events, memory):
        yield from rows(work / "live")
    if cases is None or not (cases / "live-news").is_dir():
        print("live-news is left out: it needs --cases with a folder of that name.", file=sys.stderr)
        return
    for name in CONTESTANTS:
        yield replayed(name, cases / "live-news", work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="batches, singles, lists or memory; by default all")
    parser.add_argument("--events", type=float, default=1e7, help="how many to send for `memory`")
    parser.add_argument("--seconds", type=float, default=20, help="for `lists`")
    parser.add_argument("--batch", type=int, default=20, help="events a request, for `lists`")
    options = parser.parse_args()
    known: dict[str, Callable[[], Iterator[Row]]] = {
        "batches": lambda: batches_and_restart(options.model),
        "singles": lambda: one_a_request(options.model),
        "lists": lambda: lists_beside_events(options.model, options.seconds, options.batch),
        "memory": lambda: memory(options.model, int(options.events)),
    }
    if unknown := set(options.rows) - set(known):
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(known)}")
    for name in options.rows or known:
        for row in known[name]():
            print(", ".join(f"{label} {value:.4g}" for label, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
