"""A rule's file that goes bad shows less, and the server says so."""

import polars as pl
import pytest
from servers import items, refresh, served
from shops import ITEMS, fit_purchases, name, purchases

from nextpick import InputError
from nextpick.serve.server import serve
from nextpick.serve.watcher import ModelSource

USER = "u0001"
ALL = set(map(name, range(ITEMS)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    purchases().fit().save(folder)
    return folder


@pytest.fixture
def files(tmp_path):
    def write(**texts):
        for rule, text in texts.items():
            (tmp_path / f"{rule}.csv").write_text(text)
        return {rule: tmp_path / f"{rule}.csv" for rule in texts}

    return write


def shown(client):
    listed = set(items(client.post("/recommend", json={"user": USER, "k": ITEMS})))
    assert set(items(client.post("/rank", json={"user": USER, "items": sorted(ALL)}))) == listed
    return listed


def problem(client):
    """What /health says of the lists, on which its status and the metrics agree."""
    health = client.get("/health").json()
    assert health["status"] == ("degraded" if health["refused"] else "ok")
    assert f"nextpick_refused_files {len(health['refused'])}.0" in client.get("/metrics").text
    return health["refused"].get("lists")


@pytest.mark.parametrize("at_start", [False, True])
@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("deny", "item\ni01\nI02\n", ALL - {"i01", "i02"}),
        ("deny", "item\nUK-i01\nUK-i02\n", ALL - {"i01", "i02"}),
        ("allow", "item\ni01\nI02\n", {"i01"}),
        ("exclude", "user,item\nu0001,i01\nu0001,I02\n", ALL - {"i01", "i02"}),
        ("exclude", "user,item\nu0001,i01\nU0001,i02\n", ALL - {"i01", "i02"}),
    ],
)
def test_a_misspelt_id_costs_the_rest_of_its_file_nothing(folder, files, rule, text, expected, at_start):
    good = "user,item\nu0001,i03\n"
    client, watcher = served(folder, **files(**{rule: text if at_start else good}))
    files(**{rule: text})
    refresh(watcher)
    assert shown(client) == expected
    assert f"--{rule}" in problem(client) and USER not in problem(client).lower()
    members = client.post("/audience", json={"items": ["i01", "i02", "i03"], "k": 100}).json()["users"]
    assert {member["item"] for member in members if member["user"] == USER} == expected & {"i01", "i02", "i03"}
    files(**{rule: good})
    refresh(watcher)
    assert problem(client) is None


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("deny", "", ALL - {"i01", "i02"}),
        ("deny", "i03\ni04\n", ALL - {"i01", "i02", "i03", "i04"}),
        ("deny", "item\n1.23457E+11\ni03\n", ALL - {"i01", "i02", "i03"}),
        ("deny", "item\nA product's name\n", ALL - {"i01", "i02"}),
        ("deny", 'item\nI03,x,"y\n', ALL - {"i01", "i02", "i03"}),
        ("exclude", "item,user\nu0001,i03\n", ALL - {"i01", "i02", "i03"}),
        ("allow", "", {"i01", "i02"}),
        ("allow", "i02\ni03\n", {"i02"}),
        ("exclude", "u0001;i03\nu0002;i04\n", ALL - {"i01", "i02", "i03"}),
    ],
)
def test_a_file_that_cannot_be_read_only_takes_items_out(folder, files, rule, text, expected):
    sources = files(**{rule: "user,item\nu0001,i01\nu0001,i02\n"})
    client, watcher = served(folder, **sources)
    files(**{rule: text})
    refresh(watcher)
    assert shown(client) == expected
    assert f"--{rule} cannot be read" in problem(client) and USER not in problem(client)
    sources[rule].unlink()
    refresh(watcher)
    assert shown(client) == expected


def test_one_bad_file_holds_back_no_other(folder, files):
    client, watcher = served(folder, **files(allow="item\ni01\ni02\n", deny="item\n"))
    files(allow="", deny="item\ni01\n")
    refresh(watcher)
    assert shown(client) == {"i02"}


@pytest.mark.parametrize("change", [{"allow": "item\n"}, {"allow": "item\nother\n"}, {"deny": "item\ni01\n"}])
def test_files_that_leave_no_item_give_empty_lists(folder, files, change):
    client, watcher = served(folder, **files(allow="item\ni01\nnew\n", deny="item\n"))
    assert client.get("/health").json()["unmatched"] == {"allow": 1}
    files(**change)
    refresh(watcher)
    assert shown(client) == set()
    assert "every list empty" in problem(client)


@pytest.mark.parametrize(("texts", "reason"), [({"deny": "i01\n"}, "no header"), ({"allow": "item\n"}, "no item")])
def test_with_nothing_to_fall_back_on_it_does_not_start(folder, files, monkeypatch, texts, reason):
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it must not listen"))
    with pytest.raises(InputError, match=reason):
        serve([ModelSource(model=folder, **files(**texts))], "127.0.0.1", 8000, 1)


def test_a_new_model_is_served_within_a_bad_files_rules(files, tmp_path):
    events = purchases().events
    fit_purchases(events.filter(pl.col("item") != "i02")).save(tmp_path / "model")
    client, watcher = served(tmp_path / "model", **files(deny="item\ni01\nI02\n"))
    fit_purchases(events).save(tmp_path / "model")
    files(deny="")
    refresh(watcher)
    assert shown(client) == ALL - {"i01", "i02"}
    assert list(client.get("/health").json()["refused"]) == ["lists"]


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_the_files_of_a_folder_or_a_pattern_are_followed(folder, files, tmp_path, pattern):
    files(deny="item\ni01\n")
    client, watcher = served(folder, deny=tmp_path / pattern)
    files(deny="item\ni01\ni02\n")
    refresh(watcher)
    assert shown(client) == ALL - {"i01", "i02"}


def test_whole_number_ids_fare_alike_and_an_empty_list_holds_back_no_model(files, tmp_path):
    events = purchases().events.with_columns(pl.col("user", "item").str.slice(1).cast(int))
    fit_purchases(events).save(tmp_path / "model")
    pl.DataFrame({"user": [1, 900], "item": [1, 900]}).write_parquet(sent := tmp_path / "sent.parquet")
    sources = files(allow="item\n1\n2\n3\n", deny="item\n002\n")
    client, watcher = served(tmp_path / "model", exclude=sent, **sources)
    sent.write_text("1,3")
    refresh(watcher)
    assert items(client.post("/recommend", json={"user": 1})) == [3]
    files(allow="item\n")
    newer = fit_purchases(events.head(-1))
    newer.save(tmp_path / "model")
    refresh(watcher)
    assert client.post("/recommend", json={}).json() == {"items": [], "model_id": newer.id}
