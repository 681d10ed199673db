"""A recorded stream, replayed through nextpick's server and through rtrec, an online recommender.

    python benchmarks/replaying.py FOLDER [--with nextpick] [--with rtrec]

The folder has train.parquet, and stream.parquet with the events that follow. Each row of questions.parquet has a
`question` number, a `user` and a `time`, and is asked `after` so many of the stream's events. In truth.parquet, the
`user` is a question's number.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import polars as pl
from measuring import Row, nextpick
from serving import served

from nextpick.evaluation.scoring import score
from nextpick.serve.messages import MAX_EVENTS

K = 20


class Contestant(Protocol):
    def observe(self, events: pl.DataFrame) -> None: ...

    def recommend(self, question: dict[str, Any]) -> list[Any]: ...


class Server:
    """Over HTTP, so every event is durable. There is no `update` on the way."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection

    def observe(self, events: pl.DataFrame) -> None:
        for batch in events.iter_slices(MAX_EVENTS):
            self._post("/events", f'{{"events":{batch.write_json()}}}')

    def recommend(self, question: dict[str, Any]) -> list[Any]:
        return [entry["item"] for entry in self._post("/recommend", json.dumps(question, default=str))["items"]]

    def _post(self, route: str, body: str) -> Any:
        self._connection.request("POST", route, body.encode(), {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        answer = json.load(reply)
        if reply.status != 200 or answer.get("rejected"):
            raise SystemExit(f"{route} gave {reply.status}: {answer}")
        return answer


class Rtrec:
    """Its SLIM, in this process. A user's events count at once, and the weights of their items at the next fit."""

    # Of eight settings tried on the first two hours of `live-news`, these are among the best.
    PAST = timedelta(hours=3)  # of the training log
    BETWEEN_FITS = timedelta(minutes=5)
    SETTINGS = {"alpha": 1e-3, "nn_feature_selection": 50, "decay_in_days": 1}

    def __init__(self, train: pl.DataFrame) -> None:
        from rtrec.models import SLIM

        self._model = SLIM(**self.SETTINGS)
        self._items: set[str] = set()
        self._unfitted = self._interactions(train.filter(pl.col("time") > pl.col("time").max() - self.PAST))
        self._fit()

    def observe(self, events: pl.DataFrame) -> None:
        interactions = self._interactions(events)
        self._unfitted += interactions
        if self._unfitted and self._unfitted[-1][2] - self._unfitted[0][2] > self.BETWEEN_FITS.total_seconds():
            self._fit()
        else:  # it cannot answer while it has an item that was never fitted
            known = [interaction for interaction in interactions if interaction[1] in self._items]
            self._model.add_interactions(known, update_interaction=True)

    def recommend(self, question: dict[str, Any]) -> list[Any]:
        return self._model.recommend(str(question["user"]), top_k=K)

    def _fit(self) -> None:
        self._model.fit(self._unfitted, update_interaction=True, progress_bar=False)
        self._items.update(item for _, item, *_ in self._unfitted)
        self._unfitted = []

    @staticmethod
    def _interactions(events: pl.DataFrame) -> list[tuple[str, str, float, float]]:
        """Ids are text, or it would take them for positions in its matrices."""
        return events.select(pl.col("user", "item").cast(pl.String), pl.col("time").dt.epoch("s"), rating=1.0).rows()


@contextmanager
def _nextpick(train: Path, work: Path) -> Iterator[Contestant]:
    nextpick("fit", train, "--task", "session", "-k", K, "--live", "--out", work / "replayed")
    with (
        served(work / "replayed", options=("--journal", str(work / "replayed-journal"))) as (port, _, _),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        yield Server(connection)


@contextmanager
def _rtrec(train: Path, work: Path) -> Iterator[Contestant]:
    yield Rtrec(pl.read_parquet(train))


CONTESTANTS: dict[str, Callable[[Path, Path], Any]] = {"nextpick": _nextpick, "rtrec": _rtrec}


def replayed(name: str, folder: Path, work: Path) -> Row:
    """The scores and the speed of the contestant with this `name`, on the case in `folder`."""
    stream = pl.read_parquet(folder / "stream.parquet")
    entries = []
    sent = 0
    observing = 0.0
    asking = []
    with CONTESTANTS[name](folder / "train.parquet", work) as contestant:
        for question in pl.read_parquet(folder / "questions.parquet").to_dicts():
            number = question.pop("question")
            after = question.pop("after")
            started = time.perf_counter()
            contestant.observe(stream[sent:after])
            asked = time.perf_counter()
            items = contestant.recommend(question)
            asking.append(time.perf_counter() - asked)
            observing += asked - started
            sent = after
            entries += [(number, str(item), rank) for rank, item in enumerate(items, 1)]
    lists = pl.DataFrame(entries, schema=["user", "item", "rank"], orient="row")
    scores = {
        f"{name} {metric}": score(lists, folder / "truth.parquet", metric).value
        for metric in (f"recall@{K}", f"mrr@{K}")
    }
    return scores | {"thousands of events a second": sent / observing / 1000, "ms a list": 1000 * median(asking)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--with", dest="names", action="append", choices=list(CONTESTANTS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in options.names or CONTESTANTS:
            row = replayed(name, options.folder, Path(work))
            print(", ".join(f"{label} {value:.4g}" for label, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
