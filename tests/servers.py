"""A served model: in this process for most tests, and as the real command on 127.0.0.1."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx2
import polars as pl
from fastapi.testclient import TestClient

from nextpick.serve.app import create_app
from nextpick.serve.watcher import ModelSource, Watcher


def served(folder, token=None, **sources):
    """A client and its watcher. Nothing polls: a test calls `refresh` after it has changed a file."""
    watcher = Watcher(ModelSource(model=folder, **sources))
    refresh(watcher)
    return TestClient(create_app([watcher], token), base_url="http://127.0.0.1"), watcher


def refresh(watcher):
    watcher.refresh(watcher.stamps())


def items(response):
    assert response.status_code == 200, response.text
    return [entry["item"] for entry in response.json()["items"]]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


@contextmanager
def running(folder, *options, **variables):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "nextpick", "serve", str(folder), "--port", str(port), *options]
    process = subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def healthy():
        assert process.poll() is None, process.stderr.read()
        try:
            return client.get("/health").status_code == 200
        except httpx2.TransportError:
            return False

    try:
        wait_until(healthy)
        yield client, process
    finally:
        client.close()
        process.terminate()
        process.communicate()


def post_events(client, frame):
    """Send a log's rows, in their order."""
    rows = frame.with_columns(pl.col("time").dt.to_string("iso:strict")).to_dicts()
    for start in range(0, len(rows), 1000):
        receipt = client.post("/events", json={"events": rows[start : start + 1000]}).json()
        assert receipt["rejected"] == [], receipt
