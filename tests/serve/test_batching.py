"""Requests that arrive together are scored together, and each gets the answer that it would get alone."""

import asyncio
import json

import pytest
from servers import served
from shops import name, purchases, sessions

from nextpick.serve.served_model import ServedModel

BODIES = [
    *({"user": f"u{user:04}"} for user in range(40)),
    {"user": "u0001", "k": 2},
    {"user": "u0002", "exclude": [name(item) for item in range(20)]},
    {"user": "nobody"},
    {},
    {"history": [{"item": name(3)}]},
    {"history": [{"item": name(5), "price": 9, "quantity": 3}, {"item": name(6)}]},
    {"user": "u0003", "history": [{"item": name(7), "time": "2030-01-01T00:00:00"}]},
    {"user": "u0003", "history": [{"item": name(7), "event": "refund"}]},
    {"history": [{"item": "unknown"}], "pin": {"fresh": 1}},
    {"history": [{"item": "fresh"}], "pin": {"fresh": 1}},
    {"attributes": {"region": "north"}},
]


@pytest.fixture(scope="module", params=[purchases, sessions])
def client(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    request.param().fit().save(folder)
    return served(folder)[0]


def together(client, bodies):
    async def post(body):
        sent = []

        async def receive():
            if "asked" in sent:
                await asyncio.Event().wait()
            sent.append("asked")
            return {"type": "http.request", "body": json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        headers = [(b"host", b"127.0.0.1"), (b"content-type", b"application/json")]
        scope = {"type": "http", "http_version": "1.1", "method": "POST", "path": "/recommend", "query_string": b""}
        await client.app(scope | {"headers": headers}, receive, send)
        return sent[1]["status"], json.loads(sent[2]["body"])

    async def post_all():
        return await asyncio.gather(*map(post, bodies))

    return asyncio.run(post_all())


def alone(client, bodies):
    answers = [client.post("/recommend", json=body) for body in bodies]
    return [(answer.status_code, answer.json()) for answer in answers]


def test_each_request_of_a_batch_gets_its_own_answer(client, monkeypatch):
    expected = alone(client, BODIES)
    sizes = []
    lists = ServedModel.lists
    monkeypatch.setattr(ServedModel, "lists", lambda *given: (sizes.append(len(given[1])), lists(*given))[1])
    assert together(client, BODIES) == expected
    assert max(sizes) == 32


def test_a_bad_request_harms_no_other_of_its_batch(client):
    bodies = [{"user": "u0001"}, {"user": "U0002"}, {"cart": [name(1)]}, {"model": "other"}, {"user": "u0003"}]
    answers = together(client, bodies)
    assert [status for status, _ in answers] == [200, 422, 422, 422, 200]
    assert answers == alone(client, bodies)
