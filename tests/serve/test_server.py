"""The real command, over real sockets."""

import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from servers import items, running, wait_until
from shops import K, baskets, purchases

from nextpick import InputError, Recommender
from nextpick.serve.server import serve
from nextpick.serve.watcher import ModelSource


def test_another_address_needs_a_token(tmp_path, monkeypatch):
    monkeypatch.delenv("NEXTPICK_TOKEN", raising=False)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it must not listen"))
    with pytest.raises(InputError, match="NEXTPICK_TOKEN"):
        serve([ModelSource(model=tmp_path)], "0.0.0.0", 8000, 1)


def test_a_connection_outlasts_a_balancers(tmp_path, monkeypatch):
    purchases().fit().save(tmp_path)
    settings = {}
    monkeypatch.setattr("uvicorn.run", lambda _, **given: settings.update(given))
    monkeypatch.setattr("nextpick.serve.server._leave_signals_to_uvicorn", lambda: None)
    monkeypatch.setenv("NEXTPICK_SERVING", "")
    serve([ModelSource(model=tmp_path)], "127.0.0.1", 8000, 1)
    assert settings["timeout_keep_alive"] > 600


def test_without_a_token_a_request_as_nginx_passes_it_on_is_refused(tmp_path):
    purchases().fit().save(tmp_path)
    with running(tmp_path) as (client, _), socket.create_connection(("127.0.0.1", client.base_url.port)) as proxy:
        proxy.sendall(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1:8000\r\nConnection: close\r\n\r\n")
        assert proxy.recv(1000).split()[1] == b"403"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_new_model_drops_no_request_and_the_stop_is_clean(tmp_path, workers):
    purchases().fit().save(tmp_path)
    shorter, lengths = purchases().fit(k=3), []
    with running(tmp_path, "--workers", str(workers)) as (client, process), ThreadPoolExecutor(1) as pool:

        def ask():
            lengths.append(len(items(client.post("/recommend", json={}))))
            return lengths[-1] == 3

        ask()
        saving = pool.submit(shorter.save, tmp_path)
        wait_until(ask)
        saving.result()
        assert lengths[0] == K
        assert f'route="/recommend",status="200"}} {len(lengths)}.0' in client.get("/metrics").text
        process.terminate()
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_line(process, words):
    assert any(words in line for line in iter(process.stderr.readline, ""))


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def test_a_copy_over_the_served_model_does_no_harm(tmp_path):
    purchases().fit().save(tmp_path / "release")
    served = shutil.copytree(tmp_path / "release", tmp_path / "live")
    request = {"user": Recommender.load(served).model.data.users.values[0]}
    with running(served) as (client, _):
        expected = items(client.post("/recommend", json=request))
        for file in served.rglob("*.*"):  # as `cp` leaves each when it has just opened it
            file.write_bytes(b"")
        wait_until(lambda: client.get("/health").json()["refused"])
        assert items(client.post("/recommend", json=request)) == expected
        shutil.copytree(tmp_path / "release", served, dirs_exist_ok=True)
        wait_until(lambda: not client.get("/health").json()["refused"])
        assert items(client.post("/recommend", json=request)) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("ending", "workers"), [("SIGKILL", 2), ("SIGHUP", 2), ("SIGINT", 2), ("SIGHUP", 1), ("SIGINT", 1)]
)
def test_nothing_stays_however_the_server_ends(tmp_path, ending, workers):
    purchases().fit().save(tmp_path / "model")
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with running(tmp_path / "model", "--workers", str(workers), TMPDIR=str(temporary)) as (_, process):
        children = psutil.Process(process.pid).children()
        assert len(list(temporary.iterdir())) == (workers > 1)
        process.send_signal(getattr(signal, ending))
        try:
            wait_until(lambda: all(map(has_ended, children)), 60)
        finally:
            for child in children:
                if not has_ended(child):
                    child.kill()
        assert process.wait(60) == (-signal.SIGKILL if ending == "SIGKILL" else 0)
        assert "Traceback" not in process.stderr.read()
    assert not list(temporary.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_refusal_in_any_live_worker_shows_in_the_metrics(tmp_path):
    def refused():
        return float(client.get("/metrics").text.split("\nnextpick_refused_files ")[1].split()[0])

    purchases().fit().save(tmp_path)
    with running(tmp_path, "--workers", "2") as (client, process):
        client.headers["Connection"] = "close"  # or it would stay with one worker
        client.get("/health")
        wait_for_line(process, "Serving")
        wait_for_line(process, "Serving")
        first, second = workers_of(process)
        # Only the first sees the damage, and then only the second is asked.
        second.suspend()
        try:
            (tmp_path / "manifest.json").rename(tmp_path / "away.json")
            wait_until(lambda: refused() == 1)
            first.suspend()
            (tmp_path / "away.json").rename(tmp_path / "manifest.json")
            second.resume()
            assert not client.get("/health").json()["refused"]
            assert refused() == 1
        finally:
            second.resume()
            first.kill()
        wait_until(lambda: refused() == 0)


def test_generated_requests_never_break_it(tmp_path):
    pytest.importorskip("schemathesis")
    baskets().fit().save(tmp_path / "model")
    with running(tmp_path / "model") as (client, _):
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = ["run", f"{client.base_url}/openapi.json", "--checks", checks, "--max-examples", "40", "--seed", "1"]
        result = subprocess.run(
            [sys.executable, "-m", "schemathesis.cli", *command], cwd=tmp_path, capture_output=True, text=True
        )
    assert result.returncode == 0 and "passed" in result.stdout, result.stdout + result.stderr
