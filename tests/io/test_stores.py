"""Object stores: S3 against SeaweedFS on 127.0.0.1, and the others with a folder in their client's place."""

import gc
import gzip
import io
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import polars as pl
import pytest
from pyarrow import fs
from servers import items, refresh, served, wait_until
from shops import K, purchases

from nextpick import InputError, ModelError, Recommender
from nextpick.cli import main
from nextpick.io.files.sources import read_parts
from nextpick.io.stores import access, downloads
from nextpick.io.tables import read_table
from nextpick.io.writing import check_destination, write_table
from nextpick.kaggle import COMPETITIONS, Competition, submit
from nextpick.kaggle.files import read_csv
from nextpick.serve import watcher

KEY_ID = "AKIDFORTESTS"
SECRET = "s3cr3t-of-the-tests"
ROWS = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"]})
CSV = ROWS.write_csv()
RECIPE = """
training = { folds = 2, refit = false }
rankers.main = { kind = "catboost", rounds = 5, depth = 3 }

[signals.pairs]
kind = "covisit"
patterns.next = { direction = "forward", distance = 1, take = 8, retrieve = ["last"] }
"""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def put(store, objects):
    for key, content in objects.items():
        with store.open_output_stream(key, compression=None) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)


def get(store, key):
    with store.open_input_file(key) as stream:
        return stream.read()


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def encoded(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def run(command):
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    return stopped.value.code


def refusal(function, *arguments):
    """The message, after a check that not even a traceback would show a key."""
    with pytest.raises(InputError) as raised:
        function(*arguments)
    shown = "".join(traceback.format_exception(raised.value))
    assert SECRET not in shown and KEY_ID not in shown
    return str(raised.value)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The endpoint of an S3 server that knows one key."""
    if shutil.which("weed") is None:
        pytest.skip("needs SeaweedFS")
    home = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    variables = {"PATH": os.environ["PATH"], "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    process = subprocess.Popen(command, cwd=home, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def ready():
        assert process.poll() is None
        try:
            return httpx2.get(endpoint, trust_env=False).status_code == 403
        except httpx2.TransportError:
            return False

    try:
        wait_until(ready, 60)
        yield endpoint
    finally:
        process.kill()  # it would take ten seconds to stop
        process.wait()
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """No test sees the machine's own credentials or endpoint, and none leaves a copy behind."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield
    assert not [*tmp_path.glob("nextpick-store-*"), *tmp_path.glob("*:")]


@pytest.fixture
def bucket(server, workplace, monkeypatch):
    """A client for the empty bucket s3://shop."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", server)
    store = fs.S3FileSystem(access_key=KEY_ID, secret_key=SECRET, endpoint_override=server, allow_bucket_creation=True)
    store.create_dir("shop")
    yield fs.SubTreeFileSystem("shop", store)
    store.delete_dir_contents("shop")


def test_objects_are_read_like_files(bucket):
    keys = ["a.csv.gz", "odd [1] ü+%20#.csv", "b.parquet", "c.arrow"]
    put(bucket, {keys[0]: gzip.compress(CSV.encode()), keys[1]: CSV})
    put(bucket, {keys[2]: encoded(ROWS.write_parquet), keys[3]: encoded(ROWS.write_ipc)})
    for key in keys:
        [part] = read_parts(f"s3://shop/{key}")
        assert part.where == f"s3://shop/{key}"
        assert part.table.equals(ROWS)
    assert read_table(Path("s3://shop/b.parquet")).equals(ROWS)


@pytest.mark.parametrize(
    "path",
    ["", "/log/", "/log/day=2", "/log/day=2/b.csv", "/log/*", "/log/day=[12]/a*", "/**/b.csv", "/log/_old/*.csv"],
)
def test_prefixes_and_globs_give_what_local_ones_do(bucket, path, tmp_path):
    keys = ["day=1/a.csv", "day=2/a.csv", "day=2/b.csv", "day=3/deep/b.csv", "_old/a.csv", "_SUCCESS", "photo.jpg"]
    for key in keys:
        Path("log", key).parent.mkdir(parents=True, exist_ok=True)
        Path("log", key).write_text(CSV)
    put(bucket, files_in(tmp_path))
    local = read_parts(f"{tmp_path}{path}")
    remote = read_parts(f"s3://shop{path}")
    assert [part.where for part in remote] == [part.where.replace(str(tmp_path), "s3://shop") for part in local]
    assert all(ours.table.equals(theirs.table) for ours, theirs in zip(remote, local, strict=True))


def test_a_delta_table_is_read_whole_or_not_at_all(bucket, tmp_path):
    pytest.importorskip("deltalake")
    options = {"partition_by": ["user"]}
    ROWS.with_columns(item=pl.lit("gone")).write_delta("lake", delta_write_options=options)
    ROWS.write_delta("lake", mode="overwrite", delta_write_options=options)
    put(bucket, files_in(tmp_path))
    for path in ("lake", "", "la*", "lake/*/*.parquet"):
        assert read_table(f"s3://shop/{path}").sort("user").equals(ROWS)
    file = next(Path("lake/user=a").iterdir())
    for path in (file, "lake/user=a", "lake/user=[a]", "*/user=a"):
        assert "only a part of the Delta table s3://shop/lake," in refusal(read_table, f"s3://shop/{path}")


@pytest.mark.parametrize("path", ["ice", "ice/data"])
def test_an_iceberg_table_is_refused(bucket, path):
    put(bucket, {"ice/metadata/v1.metadata.json": "{}", "ice/data/a.csv": CSV})
    assert refusal(read_table, f"s3://shop/{path}").startswith("s3://shop/ice is an Apache Iceberg table")


def test_messages_name_the_objects(bucket, caplog):
    put(bucket, {"log/a.csv": CSV, "log/photo.jpg": "", "bad.parquet": "no table"})
    with caplog.at_level(logging.INFO, "nextpick"):
        read_table("s3://shop/log")
    assert caplog.messages == ["s3://shop/log: skipped 1 files that are not its tables, such as photo.jpg."]
    assert refusal(read_table, "s3://shop/bad.parquet").startswith("s3://shop/bad.parquet ")
    assert refusal(read_table, "s3://shop/none.csv") == "There is no file s3://shop/none.csv."
    assert refusal(read_table, "s3://shop/log/*.tsv") == "There is no file s3://shop/log/*.tsv."
    assert refusal(read_table, "s3://none/a.csv") == "There is no bucket s3://none."


def test_only_tables_count_against_the_disk(bucket, monkeypatch):
    put(bucket, {"small/a.csv": CSV, "small/photo.jpg": "x" * 2000, "large.csv": CSV * 200})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert read_table("s3://shop/small").equals(ROWS)
    monkeypatch.setattr(downloads, "_download_all", None)
    assert "TMPDIR" in refusal(read_table, "s3://shop/large.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "xlsx"])
def test_each_format_is_written(bucket, suffix):
    assert write_table([ROWS, ROWS], f"s3://shop/new/recs.{suffix}") == 4
    Path(f"recs.{suffix}").write_bytes(get(bucket, f"new/recs.{suffix}"))
    assert read_table(f"recs.{suffix}").equals(pl.concat([ROWS, ROWS]))


def test_an_object_of_several_chunks_goes_up_and_comes_back(bucket):
    table = pl.select(user=pl.int_range(2_500_000).hash())
    write_table([table], "s3://shop/large.parquet")
    assert bucket.get_file_info("large.parquet").size > downloads._CHUNK_BYTES
    assert read_table("s3://shop/large.parquet").equals(table)


def test_a_failure_leaves_the_older_object(bucket):
    def frames():
        yield ROWS
        raise KeyboardInterrupt

    put(bucket, {"recs.csv": "older"})
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), "s3://shop/recs.csv")
    assert get(bucket, "recs.csv") == b"older"


def test_an_upload_that_fails_midway_leaves_the_older_object_and_prints_nothing(bucket, server, monkeypatch, capfd):
    def open_then_lose_the_key(path, compression):
        stream = store.open_output_stream(path)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        return stream

    put(bucket, {"recs.csv": "older"})
    store = fs.S3FileSystem(endpoint_override=server)
    client = SimpleNamespace(get_file_info=store.get_file_info, open_output_stream=open_then_lose_the_key)
    monkeypatch.setattr(access, "file_system", lambda url: client)
    assert "cannot be written: access is denied" in refusal(write_table, [ROWS], "s3://shop/recs.csv")
    gc.collect()
    assert get(bucket, "recs.csv") == b"older"
    assert capfd.readouterr().err == ""


def test_a_destination_is_checked_before_the_work(bucket):
    put(bucket, {"recs.parquet/part-0.parquet": "x"})
    assert refusal(check_destination, "s3://none/recs.csv") == "There is no bucket s3://none."
    assert "must end in" in refusal(check_destination, "s3://shop/recs.txt")
    assert "is a folder" in refusal(check_destination, "s3://shop/recs.parquet")


@pytest.mark.parametrize("use", [read_table, check_destination])
@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", None])
def test_wrong_or_missing_credentials_are_refused(bucket, monkeypatch, use, wrong):
    put(bucket, {"a.csv": CSV})
    if wrong:
        monkeypatch.setenv(wrong, os.environ[wrong] + "x")
    else:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Check the credentials" in refusal(use, "s3://shop/a.csv")


def test_an_endpoint_that_does_not_answer():
    assert "does not answer" in refusal(read_table, "s3://shop/a.csv")


def test_the_commands_read_and_write_objects(bucket, capsys, monkeypatch):
    events = purchases().events
    put(bucket, {"log.parquet": encoded(events.write_parquet)})
    put(bucket, {"pairs.csv": events.select("user", "item").head(5).write_csv()})
    put(bucket, {"items.csv": events.select("item").head(1).write_csv()})
    put(bucket, {"asked/part-0.csv": "user\nu0001\n"})
    Path("quick.toml").write_text(RECIPE)
    training = f"s3://shop/log.parquet --task purchase -k {K} --recipe quick.toml"
    for command in (
        f"fit {training} --out model",
        f"evaluate {training} --folds 1 --out s3://shop/report/",
        "recommend model --for s3://shop/asked --deny s3://shop/items.csv --out s3://shop/recs.csv",
        "rank model --pairs s3://shop/pairs.csv --out s3://shop/ranked.csv",
        "audience model --for s3://shop/items.csv --out s3://shop/audience.csv",
        "similar model --for s3://shop/items.csv --out s3://shop/similar.csv",
        "blend s3://shop/recs.csv s3://shop/ranked.csv --out s3://shop/blend.csv",
        "score s3://shop/blend.csv s3://shop/pairs.csv --metric recall",
    ):
        assert run(command) == 0, capsys.readouterr().err
    assert pl.read_csv(get(bucket, "recs.csv"))["user"].to_list() == ["u0001"] * K
    assert pl.read_csv(get(bucket, "audience.csv")).height and pl.read_csv(get(bucket, "similar.csv")).height
    report = [get(bucket, f"report/{name}") for name in ("metrics.json", "report.html")]
    printed = "".join(capsys.readouterr())
    assert "Wrote s3://shop/report/report.html" in printed and "rows to s3://shop/blend.csv" in printed
    everything = b"".join([printed.encode(), *report, *files_in(Path("model")).values()])
    assert not any(text.encode() in everything for text in (SECRET, KEY_ID, "nextpick-store-"))

    client, watching = served(Path("model"), deny="s3://shop/items.csv")
    best = items(client.post("/recommend", json={"user": "u0001"}))[0]
    put(bucket, {"items.csv": f"item\n{best}\n{best}\n"})
    monkeypatch.setattr(watcher, "_STORE_POLL_SECONDS", 1e-6)
    refresh(watching)
    assert best not in items(client.post("/recommend", json={"user": "u0001"}))


def test_a_competition_is_read_from_a_prefix(bucket, monkeypatch):
    def solve(model, folder):
        yield read_csv(folder / "train.csv", {"user": pl.String, "item": pl.String})

    model = SimpleNamespace(recipe=SimpleNamespace(check=lambda: None), summary=None, memory=None)
    monkeypatch.setitem(COMPETITIONS, "toy", Competition(lambda **_: model, solve))
    put(bucket, {"toy/train.csv": CSV, "other/test.csv": CSV})
    submit("toy", "s3://shop/toy", "s3://shop/submission.csv")
    assert get(bucket, "submission.csv").decode() == CSV
    assert refusal(submit, "toy", "s3://shop/other", "out.csv").startswith("s3://shop/other has no train.csv.")


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{KEY_ID}:{SECRET}@shop/a.csv",
        f"s3://{KEY_ID}:one/{SECRET}@shop/a.csv",
        f" GS://{SECRET}@shop/a.csv",
        f"az://shop/a.csv?sig={SECRET}",
    ],
)
def test_a_url_with_a_key_is_refused_and_never_repeated(url, capsys):
    for use in (read_table, check_destination):
        assert "no user, key or query string" in refusal(use, url)
    for command in (f"recommend model --out={url.strip()}", f"recipe {url}", f"migrate model {url}"):
        assert run(command) == 1
        assert SECRET not in "".join(capsys.readouterr())


@pytest.mark.parametrize("url", ["s3://", "s3:///a.csv", "s3://shop/../a.csv", "s3://shop//a.csv"])
def test_a_malformed_url_is_refused(url):
    assert "needs a bucket's name" in refusal(read_table, url)


def test_a_model_is_local(capsys):
    for command in ("fit log.csv --task purchase --out", "recommend --out a.csv", "migrate", "recipe"):
        assert run(f"{command} s3://shop/model") == 1
        assert "must be a local folder" in capsys.readouterr().err
    with pytest.raises(ModelError, match="must be a local folder"):
        Recommender.load("gs://shop/model")


@pytest.mark.parametrize("key", ["shop/../../escaped.csv", "shop//escaped.csv", "/escaped.csv"])
def test_a_key_cannot_leave_the_scratch_folder(key, monkeypatch):
    monkeypatch.setattr(downloads, "list_objects", lambda store, url: [fs.FileInfo(key, fs.FileType.File, size=1)])
    assert "whose name no file can have" in refusal(read_table, "s3://shop")
    assert not Path("escaped.csv").exists()


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_other_stores_take_the_same_way(scheme, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "file_system", lambda url: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    Path("shop").mkdir()
    Path("shop/recs.csv").write_text("older")
    write_table([ROWS], f"{scheme}://shop/recs.csv")
    assert files_in(Path("shop")) == {"recs.csv": CSV.encode()}
    [part] = read_parts(f"{scheme}://shop/*.csv")
    assert part.where == f"{scheme}://shop/recs.csv"
    assert part.table.equals(ROWS)


def test_azure_takes_its_account_from_the_environment(monkeypatch):
    def client(account, **options):
        seen.update(options, account=account)
        raise OSError(f"https://acme.blob.example/shop?sig={SECRET} Azure Error: [ServerBusy] 503")

    seen = {}
    monkeypatch.setattr(fs, "AzureFileSystem", client)
    assert "Set AZURE_STORAGE_ACCOUNT" in refusal(read_table, "az://shop/a.csv")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "acme")
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", f"sig={SECRET}")
    assert refusal(read_table, "az://shop/a.csv").endswith("failed with ServerBusy.")
    assert seen == {"account": "acme", "sas_token": f"?sig={SECRET}"}
