"""Logs from, and lists to, a real PostgreSQL that these tests start."""

import traceback

import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal
from postgres import PASSWORD
from shops import K, purchases, quick

from nextpick import InputError, Query, Recommender, write_lists
from nextpick.cli import main
from nextpick.io.tables import read_table

LISTS = pl.DataFrame(
    {
        "user": ["007", "007", "'); DROP TABLE sales; --"],
        "item": ["=1+1", None, '100% "wool" \\ :x é'],
        "rank": [1, 2, 1],
        "score": [0.5, 0.25, 0.125],
    }
)


@pytest.fixture(scope="module")
def url(cluster):
    return cluster.url()


@pytest.fixture
def database(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.execute('CREATE TABLE sales ("CustomerID" text, sku text, time timestamptz, price numeric(6, 2))')
        with connection.cursor().copy("COPY sales FROM STDIN") as copy:
            for user, item, time, price in purchases().events.rows():
                copy.write_row((user, item, f"{time}+00", price))
        yield connection


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code


def test_a_query_gives_the_lists_of_the_same_frame(url, database):
    query = Query(url, "SELECT * FROM sales WHERE sku LIKE 'i%' AND time::date > '2000-01-01'")
    models = (Recommender("purchase", k=K, recipe=quick()).fit(source) for source in (query, purchases().events))
    assert_frame_equal(*(model.recommend() for model in models))
    assert PASSWORD not in repr(query)


def test_long_numbers_and_uuids_keep_their_spelling(url):
    ids = "12345678901234567890123", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    assert read_table(Query(url, f"SELECT {ids[0]} AS a, '{ids[1]}'::uuid AS b")).rows() == [ids]


def test_the_commands_read_and_write_and_never_show_the_password(url, database, tmp_path, capsys):
    model, recipe = tmp_path / "model", tmp_path / "rules.toml"
    recipe.write_text("")
    fit = ["fit", url, "--task", "purchase", "--recipe", recipe, "--out", model]
    assert run(*fit, "--query", "SELECT * FROM sales") == 0
    assert run("recommend", model, "--out", url, "--table", "lists", "-k", 2, "--explain") == 0
    assert database.execute("SELECT count(reason) FROM lists").fetchone() == (200,)
    assert run(*fit) == run("recommend", model, "--out", url) == run("similar", model, "--out", url) == 1
    assert run("recommend", model, "--out", tmp_path / "a.csv", "--for", url) == 1
    assert PASSWORD not in "".join(capsys.readouterr())
    assert not any(PASSWORD.encode() in file.read_bytes() for file in model.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("password", "sql", "message"),
    [
        ("wrong-secret", "SELECT 1", "password authentication failed"),
        (PASSWORD, "SELECT * FROM nowhere", '"nowhere" does not exist'),
        (PASSWORD, "WITH gone AS (DELETE FROM sales RETURNING *) SELECT * FROM gone", "database reported"),
        (PASSWORD, "SELECT 1 AS a, 2 AS a", "two columns named 'a'"),
    ],
)
def test_failures_name_the_cause_and_change_nothing(url, database, password, sql, message):
    with pytest.raises(InputError, match=message) as failure:
        read_table(Query(url.replace(PASSWORD, password), sql))
    assert password not in "".join(traceback.format_exception(failure.value))
    assert database.execute("SELECT count(*) FROM sales").fetchone() == (800,)


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+psycopg2"])
@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE sales",
        "COMMIT; DROP TABLE sales",
        "SELECT 1; COMMIT; DROP TABLE sales; COMMIT; SELECT 1",
        "SELECT * INTO copied FROM sales",
        "SELECT empty_sales()",
        "SELECT set_config('transaction_read_only', 'off', false), empty_sales()",
        "SELECT nextval('numbers')",
        "COPY sales TO 'copied.csv'",
        "SELECT lo_export(lo_from_bytea(0, 'x'), 'copied.csv')",
    ],
)
def test_no_query_writes(url, database, driver, sql):
    database.execute("CREATE FUNCTION empty_sales() RETURNS int AS 'DELETE FROM sales; SELECT 1' LANGUAGE sql")
    database.execute("CREATE SEQUENCE numbers")
    with pytest.raises(InputError, match=r"may only read|database reported"):
        read_table(Query(url.replace("postgresql", driver), sql))
    state = "SELECT count(*), to_regclass('copied'), nextval('numbers'), pg_stat_file('copied.csv', true) FROM sales"
    assert database.execute(state).fetchone() == (800, None, 1, None)


def test_a_password_with_an_at_sign_is_not_taken_for_the_host(url):
    with pytest.raises(InputError, match="%40"):
        read_table(Query(url.replace(PASSWORD, "@"), "SELECT 1"))


@pytest.mark.parametrize("table", ["lists", "public.Next Week", 'x"; DROP TABLE sales; -- 100%'])
def test_names_and_ids_come_back_unchanged(url, database, table):
    for _ in range(2):
        assert write_lists(LISTS.iter_slices(2), url, table) == 3
    name = psycopg.sql.Identifier(*table.split("."))
    assert (
        database.execute(psycopg.sql.SQL("SELECT * FROM {} ORDER BY score DESC").format(name)).fetchall()
        == LISTS.rows()
    )


@pytest.mark.parametrize("reason", [{}, {"reason": pl.lit("why")}], ids=["same columns", "other columns"])
def test_a_failure_leaves_the_old_lists(url, database, reason):
    def failing():
        yield LISTS.head(1).with_columns(**reason)
        raise KeyboardInterrupt

    write_lists(LISTS, url, "lists")
    with pytest.raises(KeyboardInterrupt):
        write_lists(failing(), url, "lists")
    assert database.execute("SELECT * FROM lists ORDER BY score DESC").fetchall() == LISTS.rows()
    assert write_lists(LISTS.head(1).with_columns(**reason), url, "lists") == 1


def test_views_on_the_lists_outlive_a_new_run(url, database):
    write_lists(LISTS, url, "lists")
    database.execute("CREATE VIEW firsts AS SELECT * FROM lists WHERE rank = 1")
    write_lists(LISTS.head(1), url, "lists")
    assert database.execute("SELECT count(*) FROM firsts").fetchone() == (1,)


@pytest.mark.parametrize(
    "change",
    [
        {"reason": pl.lit("why")},
        {"event": pl.lit("buy")},
        {"user": pl.Series([7, 7, 8]), "item": pl.Series([1, None, 2])},
    ],
    ids=["reasons", "targets", "other ids"],
)
def test_grants_indexes_and_views_outlive_a_change_of_columns(url, database, change):
    table = '"100% :lists"'
    write_lists(LISTS, url, table.strip('"'))
    database.execute(f"GRANT SELECT, UPDATE (item) ON {table} TO pg_monitor; CREATE INDEX by_item ON {table} (item)")
    database.execute(f"CREATE VIEW scores AS SELECT score FROM {table}")
    for lists in (LISTS.with_columns(**change), LISTS):
        write_lists(lists, url, table.strip('"'))
        assert_frame_equal(read_table(Query(url, f"SELECT * FROM {table} ORDER BY score DESC")), lists)
        rights = "SELECT has_table_privilege(%s, %s, 'SELECT'), has_column_privilege(%s, %s, 'item', 'UPDATE')"
        assert database.execute(rights, ["pg_monitor", table] * 2).fetchone() == (True, True)
        assert database.execute("SELECT count(*), to_regclass('by_item')::text FROM scores").fetchone() == (
            3,
            "by_item",
        )
        with pytest.raises(psycopg.errors.UniqueViolation):
            database.execute(f"INSERT INTO {table} SELECT * FROM {table}")


def test_a_second_target_joins_the_key(url, database):
    write_lists(LISTS, url, "lists")
    both = pl.concat(LISTS.with_columns(event=pl.lit(event)) for event in ("cart", "buy"))
    assert write_lists(both, url, "lists") == len(both)


@pytest.mark.parametrize("table", ["sales", "lookalike", "annotated"])
def test_a_table_with_anything_but_our_lists_is_left_alone(url, database, table):
    write_lists(LISTS, url, "annotated")
    database.execute("CREATE TABLE lookalike AS SELECT * FROM annotated; ALTER TABLE annotated ADD remark text")
    before = database.execute(f"SELECT * FROM {table}").fetchall()
    with pytest.raises(InputError, match="left as it is"):
        write_lists(LISTS.head(1), url, table)
    assert database.execute(f"SELECT * FROM {table}").fetchall() == before


def test_bytes_are_hexadecimal_and_documents_are_nested(url, monkeypatch):
    monkeypatch.setattr("nextpick.io.databases.database._BATCH_ROWS", 1)
    sql = """SELECT int4send(n) AS id, lines::jsonb, tags, other::jsonb FROM (VALUES
        (1, '[]', NULL, '{}'),
        (2, '[{"sku": "mug", "qty": 2}]', ARRAY['a', 'b'], '[1, {"a": 2}]'),
        (255, NULL, ARRAY['c'], '"text"')) AS rows (n, lines, tags, other)"""
    assert read_table(Query(url, sql)).drop("other").rows() == [
        ("00000001", [], None),
        ("00000002", [{"sku": "mug", "qty": 2}], ["a", "b"]),
        ("000000ff", None, ["c"]),
    ]
