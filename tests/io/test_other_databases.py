"""Queries that cannot write, and lists that can be written again, on SQLite, DuckDB and a real MariaDB."""

import getpass
import os
import shutil
import socket
import stat
import subprocess
import tempfile

import polars as pl
import pytest
import sqlalchemy as sql
from servers import wait_until

from nextpick import InputError, Query, write_lists
from nextpick.io.databases import list_tables
from nextpick.io.databases.database import read_query
from nextpick.io.databases.read_only import check_query

LISTS = pl.DataFrame(
    {
        "user": ["ann", "Ann", "ann ", "änn", "🙂", "'); DROP TABLE sales; --"],
        "event": ["buy"] * 6,
        "item": ["=1+1", None, '100% "wool" \\ :x é', "007", "a" * 1000, "7"],
        "rank": [1] * 6,
        "score": [0.6, 0.5, 0.4, 0.3, 0.2, 0.1],
    }
)


@pytest.fixture(scope="module")
def mariadb():
    pytest.importorskip("pymysql")
    places = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if not (server := shutil.which("mariadbd", path=places)):
        pytest.skip("MariaDB is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--datadir={folder}", f"--user={getpass.getuser()}", "--skip-grant-tables", "--secure-file-priv="]
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        process = subprocess.Popen([server, "--no-defaults", *options, *address], stderr=subprocess.DEVNULL)

        def answers():
            assert process.poll() is None
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(answers)
            yield f"mysql+pymysql://shop@127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def execute(url, *statements):
    """The rows of the last."""
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        for statement in statements:
            result = connection.execution_options(no_parameters=True).exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture(params=["sqlite", "duckdb", "mysql", "mariadb"])
def url(request, tmp_path):
    if request.param == "duckdb":
        pytest.importorskip("duckdb_sqlalchemy")
    if request.param in ("mysql", "mariadb"):
        server = request.getfixturevalue("mariadb").replace("mysql", request.param, 1)
        execute(server, "DROP DATABASE IF EXISTS shop", "CREATE DATABASE shop")
        url = f"{server}/shop?client_flag=65536"  # several statements at once, as mysqlclient allows by default
    else:
        url = f"{request.param}:///{tmp_path}/my shop#1.db"
    execute(url, "CREATE TABLE sales (sku VARCHAR(9))", "INSERT INTO sales VALUES ('a;b'), ('delete')")
    return url


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM sales WHERE sku LIKE '%' AND sku <> ':x' ORDER BY sku;",
        "-- all of it\n/* really */ with s AS (SELECT * FROM sales) SELECT * FROM s WHERE sku IN ('a;b', 'delete')",
    ],
)
def test_a_query_that_reads_is_run(url, query):
    assert read_query(Query(url, query)).rows() == [("a;b",), ("delete",)]


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE sales",
        "DELETE FROM sales RETURNING *",
        "WITH s AS (SELECT 1) DELETE FROM sales RETURNING *",
        "WITH s AS (SELECT 'x') INSERT INTO sales SELECT * FROM s",
        "SELECT 1; DROP TABLE sales",
        "SELECT 1; COMMIT; SET SESSION TRANSACTION READ WRITE; DROP TABLE sales; COMMIT",
        "/*! DROP TABLE sales -- */ SELECT 1",
        "ATTACH '{file}' AS other",
        "VACUUM INTO '{file}'",
        "COPY sales TO '{file}'",
        "SELECT 1; COPY sales TO '{file}'",
        "SELECT * FROM sales INTO OUTFILE '{file}'",
        "SELECT 1 INTO/**/DUMPFILE '{file}'",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = '{file}')",
    ],
)
def test_no_query_writes(url, tmp_path, query):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"may only read|database reported"):
        read_query(Query(url, query.format(file=tmp_path / "new")))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert execute(url, "SELECT count(*) FROM sales") == [(2,)]


@pytest.mark.parametrize("url", ["mysql"], indirect=True)
def test_a_write_that_no_rollback_would_undo_is_refused(url):
    execute(url, "CREATE SEQUENCE numbers")
    with pytest.raises(InputError, match="READ ONLY"):
        read_query(Query(url, "SELECT nextval(numbers)"))


@pytest.mark.parametrize("url", ["sqlite:///typo.db", "sqlite:///file:typo.db?uri=true&mode=rwc", "duckdb:///typo.db"])
def test_a_mistyped_path_creates_no_file(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no \w+ database at typo\.db"):
        read_query(Query(url, "SELECT 1"))
    assert not list(tmp_path.iterdir())


def test_duckdb_is_read_while_this_process_has_it_open(tmp_path):
    pytest.importorskip("duckdb_sqlalchemy")
    url = f"duckdb:///{tmp_path}/shop.db"
    with sql.create_engine(url, poolclass=sql.NullPool).connect():
        assert read_query(Query(url, "SELECT 1 AS one")).rows() == [(1,)]
        with pytest.raises(InputError, match="may only read"):
            read_query(Query(url, "SELECT 1; CREATE TABLE made (id INT); COMMIT"))


def test_duckdb_still_reads_files(tmp_path):
    pytest.importorskip("duckdb_sqlalchemy")
    LISTS.write_parquet(tmp_path / "a.parquet")
    assert read_query(Query("duckdb:///:memory:", f"FROM '{tmp_path}/a.parquet'")).rows() == LISTS.rows()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1 DROP TABLE sales",
        "SELECT 1DELETE FROM sales",
        "SELECT * INTO copied FROM sales",
        "SELECT 1; tidy_up",
        "SELECT 1 AS [a'] DELETE FROM sales --'",
        "SELECT 'a\\'' DELETE FROM sales --'",
    ],
)
def test_on_any_other_database_each_word_that_could_write_is_refused(query):
    with pytest.raises(InputError, match="cannot open mssql read-only"):
        check_query(query, "mssql")


def test_on_any_other_database_a_plain_select_passes():
    check_query("""SELECT last_update, created_at, "into" FROM sales WHERE event <> 'delete';""", "mssql")


def stored(url, table="lists"):
    name = sql.create_engine(url).dialect.identifier_preparer.quote_identifier(table)
    return read_query(Query(url, f"SELECT * FROM {name.replace('%%', '%')} ORDER BY score DESC")).rows()


@pytest.mark.parametrize("table", ["lists", "Next Week 100%"])
def test_lists_are_written_again_and_keep_every_id(url, table):
    explained = LISTS.with_columns(reason=pl.lit("why"))
    for lists in (LISTS.head(2), LISTS, explained, LISTS):
        assert write_lists(lists.iter_slices(2), url, table) == len(lists)
        assert stored(url, table) == lists.rows()
    assert write_lists(LISTS, url, "second") == len(LISTS)


@pytest.mark.parametrize("reason", [{}, {"reason": pl.lit("why")}], ids=["same columns", "other columns"])
def test_a_failure_leaves_the_old_lists_and_no_other_table(url, reason):
    def failing():
        yield LISTS.head(1).with_columns(**reason)
        raise KeyboardInterrupt

    write_lists(LISTS, url, "lists")
    with pytest.raises(KeyboardInterrupt):
        write_lists(failing(), url, "lists")
    assert stored(url) == LISTS.rows()
    assert set(sql.inspect(sql.create_engine(url, poolclass=sql.NullPool)).get_table_names()) == {"sales", "lists"}


def test_an_index_on_the_lists_outlives_a_new_run(url):
    write_lists(LISTS, url, "lists")
    execute(url, "CREATE INDEX by_score ON lists (score)")
    write_lists(LISTS, url, "lists")
    execute(url, "DROP INDEX by_score ON lists" if "pymysql" in url else "DROP INDEX by_score")


def test_a_table_that_is_made_anew_says_that_its_indexes_go(url, caplog):
    write_lists(LISTS, url, "lists")
    write_lists(LISTS, url, "lists")
    assert not caplog.text
    write_lists(LISTS.with_columns(reason=pl.lit("why")), url, "lists")
    assert "Add any indexes of your own again" in caplog.text


def test_sql_server_gets_unicode_columns_and_an_older_table_does_not_pass_for_one():
    engine = sql.create_mock_engine("mssql://", print)
    engine.dialect.deprecate_large_types = True  # as it is once connected to SQL Server 2012 or later
    table = list_tables._definition(engine, None, "lists", LISTS.schema)
    types = {name: table.columns[name].type.compile(engine.dialect) for name in ("user", "event", "item")}
    assert types == {"user": "NVARCHAR(512)", "event": "NVARCHAR(191)", "item": "NVARCHAR(max)"}
    wanted = list_tables._families(engine.dialect, table)["user"]
    assert list_tables._family(engine.dialect, sql.NVARCHAR(512)) == wanted
    assert list_tables._family(engine.dialect, sql.VARCHAR(512)) != wanted


@pytest.mark.parametrize("table", ["sales", "lookalike"])
def test_a_table_that_is_not_ours_is_left_alone(url, table):
    write_lists(LISTS, url, "lists")
    execute(url, "CREATE TABLE lookalike AS SELECT * FROM lists")
    with pytest.raises(InputError, match="left as it is"):
        write_lists(LISTS.head(1), url, table)
    assert len(execute(url, f"SELECT * FROM {table}")) > 1


@pytest.mark.parametrize("url", ["mysql"], indirect=True)
def test_an_id_that_is_too_long_for_a_key_is_not_cut_short(url):
    with pytest.raises(InputError, match="too long"):
        write_lists(LISTS.head(1).with_columns(user=pl.lit("u" * 600)), f"{url}&sql_mode=ANSI_QUOTES", "lists")


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_a_new_database_file_is_closed_to_others(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_lists(LISTS, "sqlite:///~/new.db", "lists")
    assert not (tmp_path / "new.db").stat().st_mode & stat.S_IRWXO
