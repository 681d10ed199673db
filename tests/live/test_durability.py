"""Whatever happens while events flow, none that was acknowledged is lost or doubled."""

import itertools
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import httpx2
import psutil
import pytest
from postgres import in_both_databases
from servers import running, served, wait_until
from shops import day, name, sessions

from nextpick import Recommender
from nextpick.cli import main
from nextpick.errors import JournalError
from nextpick.live.journal import Journal
from nextpick.serve.encoding import milliseconds

NOW = day(29)
BATCH = 20
USERS = 50
NO_REPLY = 0  # as a status
ANSWER = {"event": "click", "model_id": "abc"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sessions().fit(live=True).save(folder := tmp_path_factory.mktemp("live"))
    return folder


class Traffic:
    """Batches of events, each of which has a millisecond of its own."""

    def __init__(self):
        self.statuses = {}  # by batch
        self._numbers = itertools.count()
        self._senders = []

    @contextmanager
    def flowing(self, *clients):
        """From two threads for each of the `clients`."""
        stop = threading.Event()

        def keep_sending(client):
            while not stop.wait(0.01):
                self.send(client, next(self._numbers))

        with ThreadPoolExecutor(2 * len(clients)) as pool:
            self._senders = [pool.submit(keep_sending, client) for client in clients * 2]
            try:
                self.wait_for(200)
                yield
            finally:
                stop.set()
        for sender in self._senders:
            sender.result()

    def send(self, client, batch):
        events = [
            {"user": f"s{at % USERS}", "item": name(at // 7), "time": _time(at).isoformat(), **ANSWER}
            for at in _events_of(batch)
        ]
        try:
            self.statuses[batch] = client.post("/events", json={"events": events}).status_code
        except httpx2.TransportError:
            self.statuses[batch] = NO_REPLY

    def send_the_rest(self, client):
        for batch in [batch for batch, status in self.statuses.items() if status != 200]:
            self.send(client, batch)
        assert set(self.statuses.values()) == {200}

    def wait_for(self, status):
        """Until ten more batches have had that answer."""
        enough = self._count(status) + 10
        wait_until(lambda: self._count(status) >= enough or any(sender.done() for sender in self._senders))

    @property
    def acknowledged(self):
        batches = [batch for batch, status in self.statuses.items() if status == 200]
        return Counter(milliseconds(_time(at)) for batch in batches for at in _events_of(batch))

    def _count(self, status):
        return list(self.statuses.copy().values()).count(status)


def _events_of(batch):
    return range(BATCH * batch, BATCH * (batch + 1))


def _time(event):
    return NOW + timedelta(milliseconds=event)


def stored(journal):
    return Counter(record.time for records in Journal(journal).after(0) for record in records)


def lists_of(client):
    """Lists that depend on every event: on the users' own, and on everyone's counts."""
    queries = [{"user": f"s{user}"} for user in range(USERS)]
    replies = client.post("/recommend/batch", json={"queries": queries}), client.post("/trending", json={"k": 40})
    return [reply.raise_for_status().json() for reply in replies]


@contextmanager
def watching(model, journal):
    """A client of a server in this process, which follows its files and its journal as a real one does."""
    client, _ = served(model, journal=str(journal))
    with client:
        yield client


def check_nothing_is_lost(traffic, journal, client):
    assert traffic.acknowledged <= stored(journal)
    traffic.send_the_rest(client)
    assert stored(journal) == traffic.acknowledged
    assert Journal(journal).answers() == [("abc", "click", traffic.acknowledged.total())]


def test_a_server_is_killed(model, journal):
    traffic = Traffic()
    with running(model, "--journal", journal) as (client, process), traffic.flowing(client):
        process.kill()
        traffic.wait_for(NO_REPLY)
    check_nothing_is_lost(traffic, journal, served(model, journal=str(journal))[0])


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="another process's limits cannot be set here")
def test_the_disk_is_full_for_a_while(model, journal):
    traffic = Traffic()
    with running(model, "--journal", journal) as (client, process):
        server = psutil.Process(process.pid)
        usual = server.rlimit(psutil.RLIMIT_FSIZE)
        with traffic.flowing(client):
            server.rlimit(psutil.RLIMIT_FSIZE, (max(file.stat().st_size for file in journal.iterdir()), usual[1]))
            traffic.wait_for(503)
        assert lists_of(client) == lists_of(served(model, journal=str(shutil.copytree(journal, f"{journal}-copy")))[0])
        server.rlimit(psutil.RLIMIT_FSIZE, usual)
        assert set(traffic.statuses.values()) == {200, 503}
        check_nothing_is_lost(traffic, journal, client)


@pytest.mark.parametrize("journal", ["postgres"], indirect=True)
def test_postgres_crashes_and_comes_back(model, journal, cluster):
    traffic = Traffic()
    with watching(model, journal) as client:
        with traffic.flowing(client):
            cluster.crash()
            try:
                traffic.wait_for(503)
                degraded = client.post("/recommend", json={"user": "s1"}).json()
            finally:
                cluster.start()
            traffic.wait_for(200)
        assert degraded["items"] and degraded["unused"][0].startswith("journal:")
        assert set(traffic.statuses.values()) == {200, 503}
        check_nothing_is_lost(traffic, journal, client)
        wait_until(lambda: client.get("/health").json()["status"] == "ok")
        assert lists_of(client) == lists_of(served(model, journal=journal)[0])


def test_no_list_waits_for_a_journal_that_is_out_of_reach(model, journal, monkeypatch):
    client, watcher = served(model, journal=str(journal))
    attempts = []

    def time_out(position):
        attempts.append(position)
        raise JournalError("It timed out.")

    with monkeypatch.context() as patch:
        patch.setattr(watcher.journal, "after", time_out)
        assert all("unused" in client.post("/recommend", json={}).json() for _ in range(3))
    assert len(attempts) == 1
    with client:
        wait_until(lambda: "unused" not in client.post("/recommend", json={}).json())


@in_both_databases
def test_two_servers_on_one_journal_give_the_same_lists(model, journal):
    traffic = Traffic()
    with running(model, "--journal", journal) as (first, _), watching(model, journal) as second:
        before = lists_of(first)
        with traffic.flowing(first, second):
            for _ in range(5):
                traffic.wait_for(200)
        assert set(traffic.statuses.values()) == {200}
        for batch in range(5):
            traffic.send(first, batch)
            traffic.send(second, batch)
        check_nothing_is_lost(traffic, journal, first)
        assert lists_of(first) == lists_of(second) == lists_of(served(model, journal=str(journal))[0]) != before


@in_both_databases
def test_updates_and_rollbacks_lose_nothing(model, journal, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    update = ["update", str(folder), "--journal", str(journal)]
    traffic = Traffic()
    with watching(folder, journal) as client:
        with traffic.flowing(client):
            for command in (update, update, ["rollback", str(folder)], update):
                with pytest.raises(SystemExit, match="0"):
                    main(command)
                traffic.wait_for(200)
        assert set(traffic.statuses.values()) == {200}
        assert stored(journal) < traffic.acknowledged  # it was trimmed
        fresh = lists_of(served(folder, journal=str(journal))[0])
        wait_until(lambda: lists_of(client)[0]["model_id"] == fresh[0]["model_id"])
        assert lists_of(client) == fresh
    times = Recommender.load(folder).update(journal=journal).model.data.log.time
    assert Counter(times[times >= milliseconds(NOW)].tolist()) == traffic.acknowledged
