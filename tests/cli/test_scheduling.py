"""A shop that runs on a config, from a scheduler."""

import json
import shlex
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from servers import items, refresh, served
from shops import QUICK, K, day, lists, purchases

from nextpick import InputError, OpenQuestions, Recommender, Refused
from nextpick.cli import main
from nextpick.questions import Question

SHOP = purchases()
CONFIG = "--config shop/nextpick.toml"
RULES = {"where": ["weight>1"], "not_within": "7d", "boost": "weight", "mix": {"repeats": 2, "new": 3}}
QUESTION = Question("What does 'Storno' mean?", [{"statuses": {"Storno": "void"}}, {"status_col": "none"}])


def run(command):
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(command))
    return stopped.value.code


def printed_json(capsys):
    return json.loads(capsys.readouterr().out)


def add_to_config(text):
    with Path("shop/nextpick.toml").open("a") as file:
        file.write(text)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("shop").mkdir()
        events = SHOP.events.rename({"user": "who"})
        events.filter(pl.col("time") < day(49)).write_csv("shop/log.csv")
        events.filter(pl.col("time") >= day(49)).write_csv("new.csv")
        SHOP.items.write_csv("shop/items.csv")
        Path("quick.toml").write_text(tomli_w.dumps(QUICK))
        given = f"shop/log.csv --items shop/items.csv --task purchase -k {K} --user-col who --recipe quick.toml"
        assert run(f"init {given} --out shop/nextpick.toml") == 0
        assert run(f"fit {CONFIG}") == 0
    return folder


@pytest.fixture(autouse=True)
def workplace(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "here"))


def test_init_writes_paths_from_its_own_folder_and_keeps_an_existing_file(capsys):
    text = Path("shop/nextpick.toml").read_text()
    written = tomllib.loads(text)
    assert (written["logs"], written["recipe"], written["model"]) == (["log.csv"], "../quick.toml", "model")
    assert run("init shop/log.csv --task purchase --out shop/nextpick.toml") == 1
    assert "exists already" in capsys.readouterr().err
    assert Path("shop/nextpick.toml").read_text() == text


def test_init_prints_and_writes_its_questions(monkeypatch, capsys):
    monkeypatch.setattr("nextpick.io.reading.inferred_options", lambda task, given, *_: (given, [QUESTION]))
    assert run("init shop/log.csv --task purchase --until 2024-02-01 --force") == 0
    assert "--statuses Storno=void" in capsys.readouterr().out
    text = Path("nextpick.toml").read_text()
    assert '# statuses = { Storno = "void" }' in text
    assert tomllib.loads(text)["fit"].keys() == {"until", "force"}
    assert not tomllib.loads(text).keys() & {"until", "force", "statuses"}


def test_each_command_needs_only_the_config():
    add_to_config(tomli_w.dumps(RULES))
    assert run(f"recommend {CONFIG}") == 0
    expected = lists(Recommender.load("shop/model").recommend(**RULES))
    assert lists(pl.read_csv("shop/lists.csv")) == expected
    assert lists(Recommender.load("shop/model", config="shop/nextpick.toml").recommend()) == expected
    assert run(f"evaluate {CONFIG} --folds 1") == 0
    assert "--where, --not-within, --mix, --boost" in Path("shop/report/report.html").read_text()
    assert run(f"update {CONFIG}") == run(f"info {CONFIG}") == 0


def test_python_fits_from_the_config_as_the_command_does():
    model = Recommender.from_config("shop/nextpick.toml").fit()
    assert lists(model.recommend()) == lists(Recommender.load("shop/model").recommend())
    assert Recommender.from_config("shop/nextpick.toml", k=2).task.k == 2


def test_an_audience_keeps_to_the_shops_where_but_is_not_picked_by_it(capsys):
    add_to_config("where = ['weight>1']\n")
    assert run(f"audience {CONFIG} --out users.csv") == 1
    assert "Give the items" in capsys.readouterr().err
    assert run(f"audience {CONFIG} --out users.csv --where 'shelf=shelf 1'") == 0
    expected = Recommender.load("shop/model").audience(where=["weight>1", "shelf=shelf 1"])
    assert pl.read_csv("users.csv")["user"].equals(expected["user"])


def test_a_server_follows_the_rules_of_the_config(monkeypatch):
    model = Recommender.load("shop/model")
    model.recommend(["u0001", "stranger"], k=2).write_csv("shop/sent.csv")
    add_to_config("exclude = 'sent.csv'\n" + tomli_w.dumps(RULES))
    started = []
    monkeypatch.setattr("nextpick.serve.server.serve", lambda sources, *_: started.extend(sources))
    assert run(f"serve {CONFIG}") == 0
    sources = started[0].model_validate_json(started[0].model_dump_json()).given()  # as a worker gets them
    client, watcher = served(sources.pop("model"), **sources)

    def listed(user, **body):
        return items(client.post("/recommend", json={"user": user, **body}))

    for user, expected in lists(
        model.recommend(["u0001", "u0002", "stranger"], exclude="shop/sent.csv", **RULES)
    ).items():
        assert listed(user) == expected
    longer = RULES | {"mix": {"repeats": 4, "new": 6}}
    assert listed("u0002", k=10) == lists(model.recommend(["u0002"], **longer))["u0002"]

    top = listed("u0002")[0]
    Path("shop/sent.csv").write_text(f"user,item\nu0002,{top}\n")
    refresh(watcher)
    assert top not in listed("u0002")
    everything = SHOP.items["item"].to_list()
    ranked = items(client.post("/rank", json={"user": "u0002", "items": everything}))
    assert top not in ranked and len(ranked) > K
    members = client.post("/audience", json={"items": [top]}).json()["users"]
    assert members and "u0002" not in [member["user"] for member in members]


def test_fit_and_update_print_one_object(capsys):
    assert run(f"fit {CONFIG} --json --out other") == 0
    fitted = printed_json(capsys)
    assert (fitted["status"], fitted["model_id"], fitted["previous_id"]) == ("ok", Recommender.info("other").id, None)
    assert fitted["account"]["rows"] == len(pl.read_csv("shop/log.csv"))
    assert fitted["scores"]["scores"]["nextpick"] > 0
    assert run(f"update other new.csv {CONFIG} --json") == 0
    updated = printed_json(capsys)
    assert updated["previous_id"] == fitted["model_id"]
    assert updated["cutoff"] > fitted["cutoff"]
    assert updated["added"]["events"] == updated["counts"]["events"] - fitted["counts"]["events"] > 0
    assert updated["checkup"]["queries"] > 0
    assert run(f"update other new.csv {CONFIG} --json") == 0
    assert printed_json(capsys)["checkup"] is None


def test_update_takes_a_log_in_the_place_of_the_model():
    before = Recommender.info("shop/model").events
    assert run(f"update {CONFIG} new.csv") == 0
    assert Recommender.info("shop/model").events > before


@pytest.mark.parametrize(
    ("error", "code", "expected"),
    [
        (InputError("It is torn."), 1, {"status": "error", "message": "It is torn."}),
        (OpenQuestions([QUESTION]), 3, {"status": "questions"}),
        (Refused("It is thin.", ("volume",)), 4, {"status": "refused", "checks": ["volume"]}),
    ],
)
def test_a_failure_has_its_code_and_its_object(error, code, expected, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr("nextpick.recommender.updated", fail)
    assert run(f"update {CONFIG} --json") == code
    failure = printed_json(capsys)
    assert failure.items() >= expected.items()
    if code == 3:
        assert failure["questions"][0]["answers"][0]["flags"] == "--statuses Storno=void"


def test_other_exit_codes(capsys):
    assert run("update absent new.csv --json") == 5
    assert printed_json(capsys)["status"] == "missing_model"
    assert run("recommend shop --out lists.csv") == run("info absent") == run("serve absent") == 5
    assert run("fit shop/log.csv --out new --json") == run("recommend shop/model") == run("fit --tusk") == 2
    assert not capsys.readouterr().out
    assert run("fit --config absent.toml --json") == 1
    assert "absent.toml" in printed_json(capsys)["message"]


def test_the_answers_to_two_questions_may_name_one_flag():
    assert run("init shop/log.csv --task purchase --user-col who --accept gap --accept volume,prices") == 0
    assert tomllib.loads(Path("nextpick.toml").read_text())["accept"] == ["gap", "volume", "prices"]


def test_python_names_a_mistaken_argument():
    with pytest.raises(TypeError, match="Did you mean user_col"):
        Recommender("purchase", user_column="who")
    with pytest.raises(TypeError, match="'boost'"):
        Recommender.load("shop/model").similar(boost="weight")
