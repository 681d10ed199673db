"""Which model answered, several of them in one server, and a rollback under it."""

import polars as pl
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from servers import items, refresh, served
from shops import carts, day, fit_purchases, lists, name, purchases

from nextpick import Recommender
from nextpick.cli import main
from nextpick.serve.app import create_app
from nextpick.serve.watcher import ModelSource, Watcher

EVENTS = purchases().events
REQUESTS = {
    "/recommend": {},
    "/recommend/batch": {"queries": [{}]},
    "/rank": {"items": [name(1)]},
    "/audience": {"items": [name(1)]},
    "/similar": {"item": name(1)},
}


@pytest.fixture
def home(tmp_path):
    fit_purchases(EVENTS.filter(pl.col("time") < day(49))).save(tmp_path / "home")
    return tmp_path / "home"


def samples(client, metric):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [(own.labels, own.value) for family in families for own in family.samples if own.name == metric]


def ids_given(client, **named):
    return {client.post(route, json=body | named).json()["model_id"] for route, body in REQUESTS.items()}


def test_every_answer_names_its_model_through_an_update_and_a_rollback(home):
    client, watcher = served(home)
    first = Recommender.info(home).id
    listed = items(client.post("/recommend", json={"user": "u0001"}))
    updated = Recommender.load(home).update(EVENTS)
    updated.save(home)
    for model_id in (updated.id, first):
        refresh(watcher)
        assert ids_given(client) == {model_id} == {client.get("/health").json()["model_id"]}
        assert samples(client, "nextpick_model_info") == [({"id": model_id}, 1)]
        Recommender.rollback(home)
    assert items(client.post("/recommend", json={"user": "u0001"})) == listed


def test_the_metrics_have_the_scores_of_the_fit_and_of_the_latest_update(home):
    Recommender.load(home).update(EVENTS).save(home)
    info = Recommender.info(home)
    scores = {(own["when"], own["method"]): value for own, value in samples(served(home)[0], "nextpick_model_score")}
    assert scores == {
        ("fit", "nextpick"): info.at_fit.scores["nextpick"],
        ("fit", "baseline"): info.at_fit.best_baseline,
        ("update", "nextpick"): info.checkups[0].scores["nextpick"],
        ("update", "baseline"): info.checkups[0].best_baseline,
    }


def test_one_server_holds_several_models(home, tmp_path):
    cart = carts().fit()
    cart.save(tmp_path / "cart")
    watchers = [Watcher(ModelSource(name=own, model=tmp_path / own)) for own in ("home", "cart")]
    client = TestClient(create_app(watchers), base_url="http://127.0.0.1")
    refresh(watchers[0])
    assert client.get("/health").status_code == 503
    refresh(watchers[1])

    ids = {own: Recommender.info(tmp_path / own).id for own in ("home", "cart")}
    assert ids_given(client) == ids_given(client, model="home") == {ids["home"]}
    assert ids_given(client, model="cart") == {ids["cart"]}
    expected = lists(cart.recommend(cart=pl.DataFrame({"user": ["x"], "item": [name(3)]})))["x"]
    assert items(client.post("/recommend", json={"model": "cart", "cart": [name(3)]})) == expected
    assert {own["model"]: own["id"] for own, _ in samples(client, "nextpick_model_info")} == ids
    unknown = client.post("/recommend", json={"model": "mail"})
    assert (unknown.status_code, unknown.json()["detail"]) == (
        422,
        "model: this server has home, cart, and not 'mail'.",
    )

    (tmp_path / "cart" / "manifest.json").write_text("{")
    refresh(watchers[1])
    health = client.get("/health").json()
    assert list(health["refused"]) == ["cart.model"]
    assert {own: facts["model_id"] for own, facts in health["models"].items()} == ids


@pytest.mark.parametrize(("models", "message"), [(["a", "b"], "give each a name"), (["x=a", "x=b"], "Two models")])
def test_several_models_need_a_name_each(models, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["serve", *models])
    assert message in capsys.readouterr().err
