"""Segment's calls, from its own client and as its other clients spell them."""

import gzip
import json
from datetime import UTC, timedelta

import pytest
from segment.analytics import Client
from servers import running, served
from shops import day, sessions

from nextpick.live.journal import Journal
from nextpick.live.records import EVENT, IMPRESSION, SIGN_IN

TOKEN = "a:token-of-some-length"
NOW = day(56).replace(tzinfo=UTC)
VIEW = {"type": "track", "event": "Product Viewed", "anonymousId": "v", "properties": {"product_id": "i01"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sessions().fit().save(folder := tmp_path_factory.mktemp("segment"))
    return folder


@pytest.fixture
def client(folder, tmp_path):
    return served(folder, TOKEN, journal=str(tmp_path))[0]


def test_its_own_client_takes_a_visitor_from_a_list_to_a_refund(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    products = [{"product_id": "i05", "price": 2.5, "quantity": 2}, {"sku": "i09"}, {"product_id": "i05"}]
    errors = []
    with running(folder, "--journal", tmp_path, NEXTPICK_TOKEN=TOKEN) as (http, _):
        segment = Client(TOKEN, host=str(http.base_url), gzip=True, on_error=lambda error, _: errors.append(error))
        for _ in range(2):
            segment.track(None, "Product List Viewed", {"products": products[:2]}, {}, NOW, "v", message_id="m1")
            segment.track(None, "Product Viewed", {"product_id": "i20"}, {}, NOW, "v", message_id="m2")
        segment.page(None, name="Home", anonymous_id="v")
        segment.track(None, "Checkout Step Viewed", {"order_id": "o1"}, anonymous_id="v")
        segment.alias("v", "ann")
        segment.flush()
        answer = http.post("/recommend", json={"user": "ann"}, headers={"authorization": f"Bearer {TOKEN}"})
        assert answer.json()["items"][0]["item"] == "i21"
        segment.track("ann", "Order Completed", {"order_id": "o1", "products": products}, {}, NOW)
        segment.track("ann", "Order Refunded", {"order_id": "o1"}, {}, NOW + timedelta(hours=1))
        segment.shutdown()
    (records,) = Journal(tmp_path).after(0)
    assert not errors
    assert [(record.kind, record.user, record.item) for record in records] == [
        (IMPRESSION, "visitor v", "i05"),
        (IMPRESSION, "visitor v", "i09"),
        (EVENT, "visitor v", "i20"),
        (SIGN_IN, "ann", None),
        *[(EVENT, "ann", item) for item in ("i05", "i09", "i05", None)],
    ]
    assert [record.place for record in records[:2]] == [1, 2]
    assert records[4].values == {"basket": "o1", "price": 2.5, "quantity": 2}


@pytest.mark.parametrize(("key", "status"), [(TOKEN, 200), ("another", 401), (None, 401)])
def test_the_write_key_is_the_token_in_the_body_or_in_the_header(client, key, status):
    assert client.post("/v1/track", json=VIEW | {"writeKey": key}).status_code == status
    assert client.post("/v1/batch", json={"batch": [VIEW]}, auth=(key or "", "")).status_code == status


def test_a_bad_call_is_named_by_its_index_and_counted(client):
    many = VIEW | {"properties": {"products": [{"sku": f"n{at}"} for at in range(1200)]}}
    calls = [many, "text", VIEW | {"event": "Product Poked"}, VIEW]
    receipt = client.post("/v1/batch", json={"batch": calls, "writeKey": TOKEN}).json()
    assert (receipt["accepted"], [each["index"] for each in receipt["rejected"]]) == (1201, [1, 2])
    assert 'nextpick_events_total{outcome="rejected"} 2.0' in client.get("/metrics", auth=(TOKEN, "")).text


def test_a_body_is_limited_when_unpacked_too(client):
    def status(body):
        return client.post("/v1/batch", content=body, headers={"content-encoding": "gzip"}).status_code

    assert status(gzip.compress(json.dumps({"writeKey": TOKEN, "more": " " * 2**20}).encode())) == 413
    assert status(b"not packed") == 400
