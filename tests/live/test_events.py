"""What a server is told counts at once, once, and through updates, rollbacks and erasure."""

import shutil
import zlib
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from postgres import in_both_databases
from servers import items, post_events, refresh, served
from shops import K, carts, day, log_of, name, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.cli import main
from nextpick.live.journal import Journal

NOW = day(56)


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    """A model that was fitted without --live."""
    purchases().fit().save(folder := tmp_path_factory.mktemp("standing"))
    return folder


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    sessions().fit(live=True).save(folder := tmp_path_factory.mktemp("live"))
    return folder


@pytest.fixture
def shop(standing, journal, tmp_path):
    """A client, its watcher, its model's folder, and its journal."""
    folder = shutil.copytree(standing, tmp_path / "model")
    return *served(folder, journal=str(journal)), folder, journal


def event(item, minute=0, user="new", **fields):
    return {"user": user, "item": item, "time": (NOW + timedelta(minutes=minute)).isoformat(), **fields}


def send(client, *events, status=200):
    answer = client.post("/events", json={"events": events})
    assert answer.status_code == status, answer.text
    return answer.json()


def listed(client, **body):
    answer = client.post("/recommend", json=body)
    assert answer.status_code == 200, answer.text
    return answer.json()["items"]


def as_history(*events):
    return [{key: value for key, value in each.items() if key not in ("user", "visitor", "id")} for each in events]


def stored_bytes(journal):
    """A folder's files, or the rows of a server."""
    if isinstance(journal, Path):
        return b"".join(file.read_bytes() for file in journal.iterdir())
    return repr(list(Journal(journal).after(0))).encode()


def run(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))


@pytest.mark.parametrize("user", ["new", "u0003"])
def test_events_count_as_a_history_would_in_any_order_and_in_any_server(shop, standing, user):
    client, _, folder, journal = shop
    events = [event("i20", 9, user, price=3), event("i05", 1, user), event("launch", 4, user)]
    assert send(client, *events) == {"accepted": 3, "duplicates": 0, "rejected": []}
    asked = {"user": user, "exclude": ["launch"]}  # a journal also tells how a launch is selling
    expected = listed(served(standing)[0], **asked, history=as_history(*events))
    assert expected[0]["item"] == "i21"
    assert listed(client, **asked) == expected == listed(served(folder, journal=str(journal))[0], **asked)


@in_both_databases
def test_an_event_counts_once_by_its_id_or_its_content(shop):
    client, _, _, journal = shop
    undated = {"user": "new", "item": "i01"}
    assert send(client, event("i01"), event("i01"), undated | {"id": "a"}, undated, undated)["duplicates"] == 1
    assert send(client, event("i01"), undated | {"id": "a"}, event("i01", id="a"))["accepted"] == 0
    (records,) = Journal(journal).after(0)
    assert len({record.time for record in records}) == len(records) == 4


@pytest.mark.parametrize(
    ("bad", "detail"),
    [
        ({"item": "i01"}, "user:"),
        ({"user": "new"}, "item:"),
        (event("i01", event="poke"), "event: the model does not know what 'poke' means"),
        (event("i01") | {"time": "2150-01-01T00:00"}, "time: 2150"),
        (event("i01") | {"time": "1970-01-01T00:00"}, "time: 1970"),
        (event("i01") | {"time": "yesterday"}, "time:"),
        (event("i01", user="Guest"), "user: 'Guest' stands for all guests"),
        (event("i01", user="U0003"), "only as 'u0003'"),
        (event("i01", context={"hour": 1}), "context:"),
        (event("undefined"), "item: 'undefined'"),
        (event("a\0b"), "item:"),
        (event("i01", prise=1), "prise:"),
        ("text", "body:"),
    ],
)
def test_a_bad_event_is_named_and_the_others_count(shop, bad, detail):
    receipt = send(shop[0], event("i05"), bad)
    assert (receipt["accepted"], [each["index"] for each in receipt["rejected"]]) == (1, [1])
    assert detail in receipt["rejected"][0]["detail"]
    assert detail in send(shop[0], bad, status=422)["detail"]


def test_writing_needs_a_journal_the_token_and_a_short_request(standing, tmp_path, monkeypatch):
    assert "--journal" in send(served(standing)[0], event("i01"), status=409)["detail"]
    client, _ = served(standing, token="t" * 16, journal=str(tmp_path))
    send(client, event("i01"), status=401)
    client.headers["authorization"] = "Bearer " + "t" * 16
    send(client, *[event("i01")] * 1001, status=422)
    monkeypatch.setattr("nextpick.serve.writing.MOST_WAITING", 0)
    send(client, event("i01"), status=429)


def test_a_refund_that_names_only_its_order_takes_it_back(tmp_path):
    log = carts().events.with_columns(basket=pl.concat_str("user", pl.col("time").dt.ordinal_day()))
    Recommender("basket", k=K, recipe=quick()).fit(log).save(tmp_path / "model")
    client, _ = served(tmp_path / "model", journal=str(tmp_path / "journal"))
    before = listed(client, user="u0001")
    send(client, event("i05", 20_000, "u0001", basket="o1"), event("i09", 20_000, "u0001", basket="o1"))
    assert listed(client, user="u0001") != before
    send(client, event(None, 20_060, "u0001", basket="o1", event="refund"))
    assert listed(client, user="u0001") == before
    model = Recommender.load(tmp_path / "model").update(journal=tmp_path / "journal")
    assert len(model.model.data.log) == len(log.unique())


@in_both_databases
def test_a_visitors_events_become_the_customers_unless_the_device_is_shared(shop, standing):
    client = shop[0]
    plain = served(standing)[0]
    before = listed(client, user="u0003")
    visit = event("i20", user=None, visitor="c00k1e")
    send(client, visit)
    assert listed(client, visitor="c00k1e") == listed(plain, history=as_history(visit))
    assert listed(client, user="u0003") == before
    send(client, {"user": "u0003", "visitor": "c00k1e"})
    assert listed(client, user="u0003") == listed(plain, user="u0003", history=as_history(visit))
    send(client, {"user": "u0004", "visitor": "c00k1e"})
    assert listed(client, user="u0003") == before


def test_a_sign_in_reaches_across_updates(shop):
    client, watcher, folder, journal = shop
    send(client, event("i20", user=None, visitor="v"))
    run("update", folder, "--journal", journal)
    refresh(watcher)
    send(client, {"user": "u0003", "visitor": "v"})
    assert listed(client, user="u0003")[0]["item"] == "i21"
    run("update", folder, "--journal", journal)
    refresh(watcher)
    assert listed(client, user="u0003")[0]["item"] == "i21"
    send(client, event("i30", 5, user=None, visitor="v"))
    assert listed(client, user="u0003")[0]["item"] == "i31"


def test_users_with_one_hash_keep_their_own_events(shop, standing):
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    send(shop[0], event("i05", user="plumless"), event("i20", 1, user="buckeroo"))
    assert listed(shop[0], user="plumless") == listed(served(standing)[0], history=as_history(event("i05")))


def test_visitor_17_is_not_customer_17(shop):
    client = shop[0]
    before = listed(client, user="u0003")
    send(client, event("i20", user=None, visitor="u0003"), event("i20", user=None, visitor=17))
    assert listed(client, user="u0003") == before
    assert listed(client, user=17) == listed(client)


def test_an_item_that_is_ignored_sinks_until_it_is_taken(shop):
    client = shop[0]
    best = listed(client, user="u0003")[0]
    shown = [event(best["item"], minute, "u0003", event="impression", position=1) for minute in range(20)]
    send(client, *shown[:3])
    assert listed(client, user="u0003")[0] == best
    send(client, *shown)
    assert listed(client, user="u0003")[0]["item"] != best["item"]
    send(client, event(best["item"], 30, "u0003"))
    expected = listed(served(shop[2])[0], user="u0003", history=as_history(event(best["item"], 30)))
    assert listed(client, user="u0003") == expected


@in_both_databases
def test_answers_are_counted_once_by_model_id(shop):
    answers = [event("i01", minute, model_id="abc", event="purchase") for minute in range(3)]
    send(shop[0], *answers, event("i02", model_id="abc", event="impression"))
    send(shop[0], *answers)
    assert 'nextpick_answers_total{event="purchase",model_id="abc"} 3.0' in shop[0].get("/metrics").text


@in_both_databases
def test_items_change_the_rules_at_once_and_the_model_at_an_update(shop):
    client, _, folder, journal = shop
    best = listed(client, user="u0003")[0]["item"]
    changes = [
        {"item": best, "Weight": 99.5},
        {"item": "launch", "weight": 70, "stock": 3},
        {"item": "i01", "weight": "x"},
    ]
    receipt = client.post("/items", json={"items": changes}).json()
    assert receipt["rejected"] == [{"index": 2, "detail": "weight: it holds numbers, not 'x'."}]
    assert best not in items(client.post("/recommend", json={"user": "u0003", "where": ["weight<50"]}))
    ranked = client.post("/rank", json={"items": ["launch", "i01"], "where": ["stock>0"], "with": ["weight"]})
    assert [(entry["item"], entry["weight"]) for entry in ranked.json()["items"]] == [("launch", 70)]
    assert client.post("/audience", json={"items": ["launch"]}).status_code == 200
    assert best not in items(client.post("/similar", json={"item": "i03", "k": 40, "where": ["weight<50"]}))
    lists = Recommender.load(folder).update(journal=journal).recommend(["u0003"], where="weight>50", with_="stock")
    assert lists.select("item", "stock").rows() == [(best, None), ("launch", 3)]


def test_a_new_item_is_listed_and_trends_from_its_first_events(live, tmp_path):
    client, _ = served(live, journal=str(tmp_path), deny=None)
    start = day(28.1)
    post_events(client, log_of(("first", "launch", 28.1, "click")))
    assert "launch" in items(client.post("/recommend", json={"user": "other", "k": 41}))
    rows = [
        (f"s{at}", item, start + timedelta(seconds=at + 30 * step))
        for at in range(200)
        for step, item in enumerate(["i03", "launch"])
    ]
    post_events(client, pl.DataFrame(rows, schema=["user", "item", "time"], orient="row").sort("time"))
    assert items(client.post("/trending", json={"k": 2})) == ["launch", "i03"]
    assert items(client.post("/trending", json={"k": 1, "where": ["weight>0"]})) == ["i03"]
    answer = client.post("/recommend", json={"history": [{"item": "i03"}], "explain": True, "max_per": {"shelf": 2}})
    assert "launch" in items(answer)
    run("trending", live, "--journal", tmp_path, "-k", 2, "--with", "shelf", "--out", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["item"].to_list() == ["launch", "i03"]
    assert "launch" not in Recommender.load(live).trending()["item"]


def test_a_wild_date_moves_neither_the_lists_nor_the_cutoff(live, tmp_path):
    client, _ = served(live, journal=str(tmp_path))
    post_events(client, log_of(*[(f"s{at}", name(at), 28.1, "click") for at in range(30)]))
    before = items(client.post("/recommend", json={"user": "s3", "k": 3}))
    post_events(client, log_of(("lost", "i30", 900, "click")))
    assert items(client.post("/recommend", json={"user": "s3", "k": 3})) == before
    model = Recommender.load(live)
    size, cutoff = len(model.model.data.log), model.model.now
    model.update(journal=tmp_path)
    assert (len(model.model.data.log), (model.model.now - cutoff) // 86_400_000) == (size + 31, 0)


@in_both_databases
def test_folding_equals_a_file_and_neither_trimming_nor_rollback_loses_an_event(shop, standing):
    client, watcher, folder, journal = shop
    days = [purchases(seed=at).events.filter(pl.col("time") < day(1)) for at in (1, 2, 3)]
    days = [rows.with_columns(pl.col("time") + timedelta(days=56 + at)) for at, rows in enumerate(days)]
    for rows in days[:2]:
        post_events(client, rows)
        run("update", folder, "--journal", journal)
    assert sum(map(len, Journal(journal).after(0))) == len(days[1])
    by_files = Recommender.load(standing).update(days[0], force=True).update(days[1], force=True)
    assert Recommender.load(folder).recommend().equals(by_files.recommend())

    post_events(client, days[2])
    run("rollback", folder)
    refresh(watcher)
    user = days[1]["user"][0]
    assert listed(client, user=user) != listed(served(folder)[0], user=user)
    run("update", folder, "--journal", journal)
    assert Recommender.load(folder).model.data.log.equals(by_files.update(days[2], force=True).model.data.log)


def test_one_models_update_trims_nothing_that_another_lacks(shop, standing, tmp_path):
    client, _, folder, journal = shop
    served(shutil.copytree(standing, tmp_path / "other" / "model"), journal=str(journal))
    for minute in range(3):
        send(client, event("i01", minute))
        run("update", folder, "--journal", journal)
    assert sum(map(len, Journal(journal).after(0))) == 3


def test_an_event_that_a_file_brought_too_counts_once(live, tmp_path):
    client, _ = served(live, journal=str(tmp_path))
    before = client.post("/trending", json={}).json(), listed(client, user="u0003")
    post_events(client, sessions().events.sort("time").tail(300))
    assert (client.post("/trending", json={}).json(), listed(client, user="u0003")) == before


@pytest.mark.parametrize("names_journal", [True, False])
@in_both_databases
def test_erasure_reaches_the_journal(shop, tmp_path, names_journal):
    client, watcher, folder, journal = shop
    send(client, event("i20", user="forget-me", visitor="her-phone"), event("i21", user=None, visitor="her-phone"))
    send(client, event("i22", user="stays"))
    (tmp_path / "forget.csv").write_text("user\nforget-me\n")
    run("update", folder, "--forget", tmp_path / "forget.csv", *["--journal", journal] * names_journal)
    refresh(watcher)
    send(client, event("i23", user="forget-me"))
    stored = stored_bytes(journal)
    assert b"stays" in stored and b"forget-me" not in stored and b"her-phone" not in stored
    assert listed(client, user="forget-me") == listed(client)
    assert not {"forget-me", "her-phone"} & set(Recommender.load(folder).model.data.users.values)


def test_erasure_finds_a_stored_visitor_whose_sign_in_only_the_journal_had(shop, tmp_path):
    client, watcher, folder, journal = shop
    send(client, event("i20", user=None, visitor="her-phone"))
    run("update", folder, "--journal", journal)
    send(client, {"user": "u0003", "visitor": "her-phone"})
    Recommender.load(folder).update(forget=["u0003"]).save(folder)
    refresh(watcher)
    assert "visitor her-phone" in Recommender.load(folder).model.data.users.values
    run("update", folder, "--journal", journal)
    assert "visitor her-phone" not in Recommender.load(folder).model.data.users.values


def test_visitors_are_in_no_campaign(shop):
    client, _, folder, journal = shop
    send(client, event("i20", user=None, visitor="v"))
    model = Recommender.load(folder).update(journal=journal)
    assert "visitor v" not in [*model.recommend()["user"], *model.audience(["i21"], k=1000)["user"]]
    assert model.recommend(["visitor v"])["item"][0] == "i21"


def test_a_new_fit_does_not_drop_folded_events_unasked(shop):
    client, _, folder, journal = shop
    send(client, event("i20"))
    run("update", folder, "--journal", journal)
    with pytest.raises(InputError, match=r"(?s)--retrain.*--accept folded"):
        Recommender("purchase", k=K, recipe=quick()).fit(purchases().events, replacing=folder)
    assert Recommender("purchase", k=K, recipe=quick(), accept="folded").fit(purchases().events, replacing=folder).model


@in_both_databases
def test_a_journal_from_a_backup_swallows_no_new_event(shop):
    _, _, folder, journal = shop
    model = Recommender.load(folder)
    ahead = model.model.options.model_copy(update={"journals": {Journal(journal).id: 500}})
    model._model = replace(model.model, options=ahead)
    model.save(folder)
    client, _ = served(folder, journal=str(journal))
    send(client, event("i20"))
    assert listed(client, user="new")[0]["item"] == "i21"


def test_undated_impressions_that_come_together_are_one_list(shop):
    shown = [{"user": "new", "item": item, "event": "impression"} for item in ("i01", "i02", "i01", "i02")]
    send(shop[0], *shown, {"user": "new", "item": "i02"})
    (records,) = Journal(shop[3]).after(0)
    assert [record.time - records[0].time for record in records] == [0, 0, 1, 1, 2]


def test_a_stray_value_breaks_no_rule_on_a_new_attribute(shop):
    shop[0].post("/items", json={"items": [{"item": "i01", "stock": 3}, {"item": "i02", "stock": "many"}]})
    assert items(shop[0].post("/recommend", json={"where": ["stock>0"]})) == ["i01"]
