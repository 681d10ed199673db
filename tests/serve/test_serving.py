import json
import logging

import polars as pl
import pytest
from fastapi.testclient import TestClient
from servers import items, refresh, served
from shops import K, carts, holdings, lists, name, purchases, quick, sessions

from nextpick import Recommender
from nextpick.serve import messages
from nextpick.serve.app import create_app
from nextpick.serve.watcher import ModelSource, Watcher

TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def model():
    return purchases().fit()


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model.save(folder)
    return served(folder)[0]


@pytest.fixture(scope="module")
def user(model):
    return model.model.data.users.values[0]


def entries(frame):
    return frame.select("item", "score", "reason").to_dicts()


def test_http_equals_batch(shop, fitted, tmp_path):
    fitted.save(tmp_path)
    client, users = served(tmp_path)[0], shop.events["user"].unique().sort()[:6].to_list()
    clock = "time" if "time" in shop.events.columns else "order"
    later = shop.events.filter(pl.col("user").is_in(users)).sort("user", clock, "item").group_by("user").tail(4)
    later = later.with_columns(pl.col(clock) + (pl.duration(days=40) if clock == "time" else 100))
    known = {"item", "time", "order", "event", "basket", "price", "quantity"}
    for history in (None, later):
        batch = fitted.recommend(users, history, explain=True)
        for target in batch["event"].unique() if "event" in batch.columns else [None]:
            expected = [entries(batch.filter(user=user, **({"event": target} if target else {}))) for user in users]
            queries = [{"user": user} for user in users]
            for query in queries if history is not None else ():
                rows = json.loads(history.filter(user=query["user"]).drop("user").write_json())
                query["history"] = [
                    {k: v for k, v in row.items() if k in known} | {"context": {k: row[k] for k in row.keys() - known}}
                    for row in rows
                ]
            options = {"event": target, "explain": True}
            assert [client.post("/recommend", json=query | options).json()["items"] for query in queries] == expected
            together = client.post("/recommend/batch", json={"queries": queries} | options).json()["lists"]
            assert [answer["items"] for answer in together] == expected


@pytest.mark.parametrize(
    ("prefix", "given", "known"),
    [
        ("", 7, "0007"),
        ("1", "010007", "10007"),
        ("u", "U0007", "u0007"),
        ("Ab", "aB0007", "Ab0007"),
        ("", "007", "0007"),
    ],
)
def test_a_known_user_in_another_spelling_gets_no_newcomers_list(prefix, given, known, tmp_path):
    events = purchases().events.with_columns(pl.col("user").str.replace("u", prefix))
    Recommender("purchase", recipe=quick(rankers={})).fit(events).save(tmp_path)
    client = served(tmp_path)[0]
    response = client.post("/recommend", json={"user": given})
    assert response.status_code == 422 and f"only as '{known}'" in response.text
    assert items(client.post("/recommend", json={"user": 4321})) == items(client.post("/recommend", json={}))


def test_events_sent_with_a_request_count_at_once(tmp_path):
    sessions().fit().save(tmp_path)
    client = served(tmp_path)[0]
    assert len(items(client.post("/recommend", json={}))) == K
    for item in (3, 21):
        assert name(item + 1) in items(client.post("/recommend", json={"history": [{"item": name(item)}]}))


def test_a_product_sent_as_held_is_not_offered(tmp_path):
    holdings().fit().save(tmp_path)
    client = served(tmp_path)[0]
    first = items(client.post("/recommend", json={}))[0]
    assert first not in items(client.post("/recommend", json={"history": [{"item": first}]}))


def test_rules_apply_before_the_cut(client, model, user):
    usual, shelves = items(client.post("/recommend", json={"user": user})), dict(purchases().items[:, :2].rows())
    rest = items(client.post("/recommend", json={"user": user, "exclude": usual}))
    assert len(rest) == K and not set(rest) & set(usual)
    assert set(items(client.post("/recommend", json={"user": user, "allow": [name(7), name(9)]}))) == {name(7), name(9)}
    narrow = items(client.post("/recommend", json={"user": user, "where": ["shelf=shelf 2"]}))
    assert [shelves[item] for item in narrow] == ["shelf 2"] * K
    varied = items(client.post("/recommend", json={"user": user, "max_per": {"shelf": 1}}))
    assert varied == lists(model.recommend([user], max_per={"shelf": 1}))[user]
    shelved = [shelves[item] for item in varied if shelves[item]]
    assert len(varied) == K and len(set(shelved)) == len(shelved)


def test_related_items_equal_batch_and_obey_the_rules(client, model):
    related = items(client.post("/similar", json={"item": name(3)}))
    assert related == model.similar([name(3)])["similar"].to_list()
    assert related[0] not in items(client.post("/similar", json={"item": name(3), "exclude": related[:1]}))
    assert items(client.post("/similar", json={"item": "unknown"})) == []


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"k": 0}, "k"),
        ({"k": 1001}, "k"),
        ({"usr": "a"}, "usr"),
        ({"user": ["a"]}, "user"),
        ({"event": "wish"}, "event"),
        ({"history": [{"time": "2024-01-01"}]}, "history.0.item"),
        ({"history": [{"item": "a", "time": "soon"}]}, "history.0.time"),
        ({"history": [{"item": "a", "order": 3}]}, "history"),
        ({"history": [{"item": "a"}] * (messages.MAX_HISTORY + 1)}, "history"),
        ({"context": {"mood": "good"}}, "context"),
        ({"where": ["colour=red"]}, "where"),
        ({"max_per": {"colour": 1}}, "max_per"),
    ],
)
def test_a_bad_request_names_its_field(client, body, field):
    response = client.post("/recommend", json=body)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field)


def test_limits_on_size(client):
    assert client.post("/recommend", json={"user": "x" * messages.MAX_BODY}).status_code == 413
    assert client.post("/recommend/batch", json={"queries": [{}] * (messages.MAX_BATCH + 1)}).status_code == 422
    assert client.post("/recommend/batch", json={"queries": [{}] * 200, "k": 1000}).status_code == 422
    assert client.post("/recommend/batch", json={"queries": []}).json()["lists"] == []


def test_health_waits_for_the_warm_up(folder):
    watcher = Watcher(ModelSource(model=folder))
    client = TestClient(create_app([watcher]), base_url="http://127.0.0.1")
    assert [client.get("/health").status_code, client.post("/recommend", json={}).status_code] == [503, 503]
    refresh(watcher)
    assert client.get("/health").status_code == 200


def test_a_token_guards_all_that_shows_customers(folder):
    client = served(folder, TOKEN)[0]
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert client.post("/recommend", json={}, headers=headers).status_code == 401
        assert {client.get(path, headers=headers).status_code for path in ("/metrics", "/page/about")} == {401}
    assert client.get("/health").status_code == 200
    assert len(items(client.post("/recommend", json={}, headers={"Authorization": f"Bearer {TOKEN}"}))) == K


def test_without_a_token_only_local_host_names_are_answered(client):
    assert client.post("/recommend", json={}, headers={"Host": "shop.example"}).status_code == 403
    assert client.post("/recommend", json={}, headers={"Host": "localhost:8000"}).status_code == 200


@pytest.mark.parametrize("scheme", ["bearer ", "BEARER  "])
def test_the_scheme_has_no_letter_case_but_the_token_has(folder, scheme):
    client = served(folder, TOKEN)[0]
    assert client.post("/recommend", json={}, headers={"Authorization": scheme + TOKEN}).status_code == 200
    assert client.post("/recommend", json={}, headers={"Authorization": scheme + TOKEN.upper()}).status_code == 401


@pytest.mark.parametrize(
    "header",
    ["X-Forwarded-For", "X-Forwarded-Proto", "Forwarded", "Via", "X-Real-IP", "CF-Connecting-IP", "Origin", "Referer"],
)
def test_a_proxy_needs_the_token(client, folder, user, header):
    headers = {header: "https://shop.example"}
    refused = client.post("/page/customer", json={"user": user}, headers=headers)
    assert refused.status_code == 403 and refused.json()["detail"].startswith(header.lower())
    assert client.get("/health", headers=headers).status_code == 200
    headers["Authorization"] = f"Bearer {TOKEN}"
    assert served(folder, TOKEN)[0].post("/page/customer", json={"user": user}, headers=headers).status_code == 200


def test_the_servers_own_page_is_no_proxy(client):
    headers = {"Origin": "http://localhost:8000", "Referer": "http://127.0.0.1:8000/"}
    assert client.post("/recommend", json={}, headers=headers).status_code == 200


def test_the_answer_names_what_the_model_did_not_use(client):
    views = {"history": [{"item": name(3), "event": "view"}, {"item": name(4), "event": "view"}]}
    unused = ["history: 2 events of the type 'view', which the model does not learn from."]
    assert client.post("/recommend", json=views).json()["unused"] == unused
    assert client.post("/rank", json=views | {"items": [name(1)]}).json()["unused"] == unused
    used = {"history": [{"item": name(3), "event": event, "price": 2} for event in ("purchase", "refund")]}
    together = client.post("/recommend/batch", json={"queries": [used, views]}).json()["lists"]
    assert [answer.get("unused") for answer in together] == [None, unused]
    others = {"history": [{"item": name(3), "quantity": 2}], "time": "2025-01-01T00:00:00"}
    assert [own.split(":")[0] for own in client.post("/recommend", json=others).json()["unused"]] == ["history", "time"]


def test_the_answer_counts_the_unknown_items_of_a_cart(tmp_path):
    carts().fit().save(tmp_path)
    answer = served(tmp_path)[0].post("/recommend", json={"cart": [name(3), "gift"]}).json()
    assert answer["unused"] == ["cart: 1 item that the model does not have."]


def test_metrics_count_requests_and_logs_hold_no_history(folder, user, caplog):
    client = served(folder)[0]
    with caplog.at_level(logging.DEBUG, "nextpick"):
        client.post("/recommend", json={"user": user, "history": [{"item": "private"}]})
        client.post("/recommend", json={"user": user, "history": [{"item": "private", "time": "never"}]})
    text = client.get("/metrics").text
    assert 'nextpick_requests_total{route="/recommend",status="200"} 1.0' in text
    assert 'nextpick_requests_total{route="/recommend",status="422"} 1.0' in text
    assert "private" not in text + caplog.text


def test_a_withdrawn_item_leaves_every_list(folder, user, tmp_path):
    deny = tmp_path / "deny.csv"
    deny.write_text("item\n")
    client, watcher = served(folder, deny=deny)
    top = items(client.post("/recommend", json={"user": user}))[0]
    deny.write_text(f"item\n{top}\nnew\n")
    refresh(watcher)
    for body in ({"user": user}, {}, {"user": user, "history": [{"item": "new"}]}):
        found = items(client.post("/recommend", json=body))
        assert len(found) == K and not {top, "new"} & set(found)
    assert items(client.post("/recommend", json={"allow": [top]})) == []
    deny.unlink()
    refresh(watcher)
    assert top not in items(client.post("/recommend", json={"user": user}))
    assert "deny.csv" in client.get("/health").json()["refused"]["lists"]


@pytest.mark.parametrize(("change", "reason"), [({"format_version": 99}, "99"), ({"files": {}}, "damaged")])
def test_a_bad_model_is_refused_while_the_old_one_serves(folder, user, change, reason):
    client, watcher = served(folder)
    before, manifest = items(client.post("/recommend", json={"user": user})), folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    refresh(watcher)
    assert items(client.post("/recommend", json={"user": user})) == before
    assert reason in client.get("/health").json()["refused"]["model"]
    purchases().fit(k=3).save(folder / "other")
    watcher.sources = ModelSource(model=folder / "other")
    refresh(watcher)
    assert len(items(client.post("/recommend", json={"user": user}))) == 3
    assert client.get("/health").json()["refused"] == {}


def test_queries_in_a_batch_do_not_affect_each_other(client, user):
    own = {"user": user, "history": [{"item": name(3)}, {"item": name(9)}]}
    other = {"history": [{"item": name(5), "time": "2025-02-04T00:00:00"}]}
    together = client.post("/recommend/batch", json={"queries": [own, other]}).json()["lists"]
    assert together[0]["items"] == client.post("/recommend", json=own).json()["items"]


def test_an_unknown_text_id_leaves_the_models_ids_as_numbers(tmp_path):
    events = purchases().events.with_columns(pl.col("item").str.slice(1).cast(int))
    Recommender("purchase", k=K, recipe=quick(rankers={})).fit(events).save(tmp_path)
    found = items(served(tmp_path)[0].post("/recommend", json={"history": [{"item": "gift"}], "k": 100}))
    assert {item for item in found if not isinstance(item, int)} == {"gift"}
