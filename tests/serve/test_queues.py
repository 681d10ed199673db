"""Slow work waits apart, and is given up when nobody waits for it. The sockets are real, and the work is held."""

import json
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn
from servers import items, served, wait_until
from shops import K, name, purchases

from nextpick.runtime.executor import map_shards
from nextpick.serve.queues import PLACES
from nextpick.serve.served_model import ServedModel

AUDIENCE = {"items": [name(1)]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    purchases().fit().save(folder)
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    test_client, watcher = served(folder)
    monkeypatch.setattr(watcher, "start", lambda: None)
    config = uvicorn.Config(test_client.app, log_config=None, timeout_graceful_shutdown=0)
    running = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        with httpx2.Client(base_url=f"http://127.0.0.1:{address[1]}", trust_env=False, timeout=60) as client:
            yield SimpleNamespace(client=client, address=address, uvicorn=running)
        running.should_exit = True
        thread.join()


@contextmanager
def holding(monkeypatch, method, when=lambda *_: True):
    """Makes a method of `ServedModel` work through shards until the block ends, and notes each call's start and end."""
    work = SimpleNamespace(started=[], ended=[])
    released = threading.Event()
    original = getattr(ServedModel, method)

    def held(served, *arguments):
        if when(*arguments):
            work.started.append(arguments)
            try:
                while not any(map_shards(released.wait, [0.01])):
                    pass
            finally:
                work.ended.append(arguments)
        return original(served, *arguments)

    monkeypatch.setattr(ServedModel, method, held)
    try:
        yield work
    finally:
        released.set()


def sent(server, route, body, missing=0):
    """A connection whose request is on its way, but for its last `missing` bytes."""
    content = json.dumps(body)
    head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode()
    connection = socket.create_connection(server.address, timeout=60)
    connection.sendall(request[: len(request) - missing])
    return connection


def status_of(connection):
    with connection, connection.makefile("rb") as answer:
        return int(answer.readline().split()[1])


def wait_for_count(server, route, status, count):
    wait_until(lambda: f'route="{route}",status="{status}"}} {count}.0' in server.client.get("/metrics").text, 60)


def assert_the_rest_is_answered(client):
    for body in ({}, {"explain": True}):
        assert len(items(client.post("/recommend", json=body))) == K
    assert items(client.post("/similar", json={"item": name(1)}))
    assert items(client.post("/rank", json={"items": [name(1)]})) == [name(1)]
    assert client.post("/page/about", json={}).status_code == 200


def test_audiences_beyond_a_short_queue_get_a_503_and_hold_up_nothing(server, monkeypatch):
    with holding(monkeypatch, "audience") as work:
        callers = [sent(server, "/audience", AUDIENCE) for _ in range(50)]
        wait_for_count(server, "/audience", 503, 50 - PLACES["audiences"])
        refused = server.client.post("/audience", json=AUDIENCE)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert_the_rest_is_answered(server.client)
        assert server.client.post("/recommend/batch", json={"queries": [{}] * 20}).status_code == 200
        assert len(work.started) == 1
    assert list(map(status_of, callers)).count(200) == PLACES["audiences"]


def test_work_whose_caller_hangs_up_is_given_up(server, monkeypatch):
    with holding(monkeypatch, "audience") as work:
        first = sent(server, "/audience", AUDIENCE)
        wait_until(lambda: work.started)
        for count in range(1, 2 * PLACES["audiences"]):  # so each has given its place back
            sent(server, "/audience", AUDIENCE).close()
            wait_for_count(server, "/audience", 499, count)
        first.close()
        wait_until(lambda: work.ended, 60)
    assert len(work.started) == 1
    assert server.client.post("/audience", json=AUDIENCE).status_code == 200


@pytest.mark.parametrize(
    ("route", "body", "method", "when"),
    [
        ("/recommend/batch", {"queries": [{}] * 20}, "recommend", lambda queries, _: len(queries) > 1),
        ("/recommend", {"history": [{"item": name(1)}] * 1000}, "recommend", lambda queries, _: queries[0].history),
        ("/recommend", {"k": 1000}, "recommend", lambda _, options: options.k),
        ("/rank", {"items": list(map(name, range(2000)))}, "rank", lambda message: len(message.items) > 1),
        ("/similar", {"item": name(1), "by": "next"}, "related", lambda message: message.by),
    ],
    ids=["batch", "history", "long list", "rank", "relation"],
)
def test_no_other_slow_request_holds_up_the_rest(server, monkeypatch, route, body, method, when):
    with holding(monkeypatch, method, when) as work:
        callers = [sent(server, route, body) for _ in range(50)]
        wait_until(lambda: work.started)
        assert_the_rest_is_answered(server.client)
        assert server.client.get("/metrics").status_code == 200
    assert set(map(status_of, callers)) <= {200, 503}


def test_a_body_that_never_ends_takes_no_place(server):
    callers = [sent(server, "/audience", AUDIENCE, missing=1) for _ in range(2 * PLACES["audiences"])]
    assert server.client.post("/audience", json=AUDIENCE).status_code == 200
    for caller in callers:
        caller.close()


def test_a_stop_ends_the_work_that_outlasts_its_time(server, monkeypatch):
    with holding(monkeypatch, "audience") as work:
        caller = sent(server, "/audience", AUDIENCE)
        wait_until(lambda: work.started)
        server.uvicorn.should_exit = True
        assert status_of(caller) == 503
        wait_until(lambda: work.ended, 60)
