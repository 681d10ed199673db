"""What a config gives each command, and what it refuses."""

from datetime import date, datetime
from pathlib import Path

import pytest

from nextpick import InputError
from nextpick.options.commands import COMMANDS
from nextpick.options.config import Config
from nextpick.options.config_writing import config_text, without_passwords
from nextpick.options.lists import ListOptions
from nextpick.options.reading import ReadOptions
from nextpick.questions import Question


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop").mkdir()


def config_of(text):
    Path("shop/nextpick.toml").write_text(text, encoding="utf-8")
    return Config.read("shop/nextpick.toml")


def options_of(text, command, **given):
    return config_of(text).under(COMMANDS[command].check_each(given), command)


def test_a_flag_wins_over_a_table_which_wins_over_the_top_level():
    text = "\ufeffk = 3\r\nnot_within = '7d'\r\n[recommend]\r\nk = 4\r\n[serve]\r\nnot_within = false\r\n"
    assert options_of(text, "fit") == options_of(text, "serve") == {"k": 3}
    assert options_of(text, "recommend") == {"k": 4, "not_within": "7d"}
    assert options_of(text, "recommend", k=5)["k"] == 5


def test_meanings_and_sets_add_up_but_targets_do_not():
    text = """
        events = { look = "view", grab = "cart" }
        targets = { grab = 1, pay = 2 }
        guests = [0, "till"]
        accept = ["a"]
        [fit]
        accept = ["b"]
    """
    assert options_of(text, "fit", events="grab=buy", targets="pay", customers="till", accept="c,a") == {
        "events": {"look": "view", "grab": "buy"},
        "targets": {"pay": 1},
        "guests": ("0",),
        "customers": ("till",),
        "accept": ("a", "b", "c"),
    }
    assert options_of(text, "fit", guests="none")["guests"] == ("none",)


def test_what_cannot_stand_beside_a_flag_gives_way():
    text = "preset = 'fast'\nk = 12\nlogs = 'sqlite:///shop.db'\nquery = 'SELECT 1'"
    assert options_of(text, "fit", recipe="best", logs=["a.csv"]) == {"recipe": "best", "k": 12, "logs": ["a.csv"]}
    assert options_of(text, "recommend", mix="new=2") == {"mix": {"new": 2}}
    assert options_of(text, "evaluate")["query"] == "SELECT 1"


def test_an_answer_can_be_pasted_beside_an_earlier_one():
    text = """
        events = { look = "view" }
        query = '''
        [fit]
        events = 1'''
        guests = [
            "a",  # the till
            "b]",
        ]
        fit.seed = 1
        events = { grab = "cart" }
        guests = ["c"]
        [fit]
        k = 2
        [fit.statuses]
        Storno = "void"
    """
    options = options_of(text, "fit")
    assert "[fit]" in options.pop("query")
    assert options == {
        "events": {"look": "view", "grab": "cart"},
        "guests": ("a", "b]", "c"),
        "seed": 1,
        "k": 2,
        "statuses": {"Storno": "void"},
    }


def test_a_top_level_key_never_changes_its_meaning(caplog):
    text = "users = 'u.csv'\nitems = 'i.csv'\nk = 6\nwhere = 'stock>0'\nmix = { new = 6 }\n[rank]\nmix = false"
    assert options_of(text, "rank") == {"where": ("stock>0",)}
    assert options_of(text, "recommend").keys() == {"k", "where", "mix"}
    assert not caplog.text
    assert options_of(text, "audience", where="kind=toy") == {"offered": ("stock>0",), "where": ("kind=toy",)}
    assert caplog.messages == [f"{Path('shop/nextpick.toml')}: the rule mix does not apply to audience."]
    options_of(text, "recommend", where="price<3")
    assert "the rule where gives way" in caplog.text


def test_paths_are_relative_to_the_config():
    Path("shop/own.py").touch()
    text = """
        logs = ["a/*.csv", "/data/b.csv", "s3://shop/c.csv", "sqlite:///d.db", "sqlite:////e.db", "~/f.csv"]
        plugin = ["own", "installed", "more.py"]
        model = "model"
        [evaluate]
        recipe = ["best", "mine.toml"]
        [serve.model]  # several
        home = "m1"
        cart = "m2"
    """
    options = options_of(text, "evaluate", items="here.csv")
    assert options["logs"] == [
        *("shop/a/*.csv", "/data/b.csv", "s3://shop/c.csv"),
        *("sqlite:///shop/d.db", "sqlite:////e.db", "~/f.csv"),
    ]
    assert options["plugin"] == ["shop/own.py", "installed", "shop/more.py"]
    assert (options["recipe"], options["items"]) == (["best", "shop/mine.toml"], "here.csv")
    assert options_of(text, "serve")["model"] == {"home": "shop/m1", "cart": "shop/m2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_column = 'sku'", "item_column is an unknown key. Did you mean item_col?"),
        ("[recomend]\nk = 1", "recomend is an unknown key. Did you mean recommend?"),
        ("[recommend]\nexplian = true", "explian in [recommend] is an unknown key. Did you mean explain?"),
        ("[recommend]\nitem_col = 'sku'", "item_col in [recommend] is no option of recommend. Move it to the top"),
        ("until = 2024-01-01", "until cannot stand at the top level. It belongs under [fit]"),
        ("offered = 'stock>0'", "It belongs under [audience]."),
        ("out = 'lists.csv'", "out cannot stand at the top level"),
        ("task = 'purchases'", "Did you mean purchase?"),
        ("events = { look = 'veiw' }", "events: look: Input should be 'buy'"),
        ("k = true", "k takes a value"),
        ("k = 'many'", "k: Input should be a valid integer"),
        ("deny = ['a', 'b']", "deny takes one path"),
        ("logs = [1]", "logs takes paths"),
        ("[serve]\nport = 0", "port in [serve]: Input should be greater"),
        ("k = 1\nk = 2", "k is given twice"),
        ("events = { a = 'buy' }\nevents = { a = 'view' }", "has both buy and view for 'a'"),
        ("k = 1\ntask = purchase", "line 2, is not valid TOML"),
        ("k = 1\nguests = ['a',\n'b'", "line 2: a quote or a bracket is never closed"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, message):
    with pytest.raises(InputError, match=r"nextpick\.toml") as refused:
        config_of(text)
    assert message in str(refused.value)


def test_a_file_that_is_no_config_is_refused():
    Path("wide.toml").write_text("k = 1", encoding="utf-16")
    for path in ("wide.toml", "absent.toml", "shop"):
        with pytest.raises(InputError, match=path):
            Config.read(path)


URLS = [
    "postgresql://ann:hunter2@db/shop",
    "postgresql://ann:hun@ter2/x@db:5432/shop",
    "postgresql://db/shop?sslmode=require&password=hunter2",
    "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2",
]


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("line", ["logs = ['{}']", "recommend.out = '{}'", "task = '{}'"])
def test_a_password_is_refused_and_not_repeated(line, url):
    with pytest.raises(InputError, match="holds a password") as refused:
        config_of(line.format(url))
    assert "ter2" not in str(refused.value)


@pytest.mark.parametrize("url", URLS)
def test_a_password_is_never_written(url):
    options, variables = without_passwords({"model": "model", "logs": [url]})
    text = config_text(options, [])
    assert variables == ["NEXTPICK_DB_PASSWORD"]
    assert "ter2" not in text
    assert config_of(text).sets("fit", "logs")


def test_only_a_command_that_opens_the_database_needs_its_password(monkeypatch):
    text = "logs = 'postgresql://ann:${SHOP_PASSWORD}@db/shop'"
    assert options_of(text, "recommend") == {}
    with pytest.raises(InputError, match="logs needs the environment variable SHOP_PASSWORD"):
        options_of(text, "fit")
    monkeypatch.setenv("SHOP_PASSWORD", "a@b/c")
    assert options_of(text, "fit")["logs"] == "postgresql://ann:a%40b%2Fc@db/shop"


def test_a_question_stays_a_comment_until_it_is_answered():
    value = 'x"\nforce = true\r\x00\x7f\u2028'
    answers = [{"events": {f"{value}y": "view"}}, {"until": date(2024, 1, 31)}]
    options = {"model": "model", "events": {"look": "view"}}
    text = config_text(options, [Question(f"What is {value}?", answers)])
    assert config_of(text).top_level == options
    answered = config_of(text.replace("# events =", "events =").replace("# fit.until", "fit.until"))
    assert answered.under({}, "fit")["events"] == {"look": "view", f"{value}y": "view"}
    assert answered.under({}, "fit")["until"] == date(2024, 1, 31)
    assert "until" not in answered.under({}, "update")


@pytest.mark.parametrize("command", ["fit", "evaluate", "update", "init"])
def test_every_option_of_reading_reaches_the_commands_that_read_a_log(command):
    assert ReadOptions.model_fields.keys() <= COMMANDS[command].model_fields.keys()


def test_at_is_a_date_or_a_time():
    assert ListOptions.of(at="2024-03-01").at == ListOptions.of(at=date(2024, 3, 1)).at == datetime(2024, 3, 1)
    assert ListOptions.of(at="2024-03-01 18:30").at == datetime(2024, 3, 1, 18, 30)
    with pytest.raises(InputError, match="at: '2024' is not written like"):
        ListOptions.of(at="2024")
