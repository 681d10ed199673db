"""A real PostgreSQL on 127.0.0.1, in a temporary folder."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "made-up-for-tests"
in_both_databases = pytest.mark.parametrize("journal", ["folder", "postgres"], indirect=True)


class Cluster:
    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        self._owner = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        Path(folder, "password").write_text(PASSWORD)
        if self._owner:
            shutil.chown(folder, self._owner)
        self._run("initdb", "-U", "shop", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N")

    def url(self, database="postgres"):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{self._port}/{database}"

    def start(self):
        self._run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k '' -F", "start")

    def crash(self):
        """With no checkpoint, so that what was only in its memory is lost."""
        self._run("pg_ctl", "-m", "immediate", "stop")

    @contextmanager
    def database(self, **settings):
        """The URL of an empty database, whose connections start with these `settings`."""
        name = f"test_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name}")
        for setting, value in settings.items():
            self.execute(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        try:
            yield self.url(name)
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._owner, check=True, capture_output=True)


@contextmanager
def running_cluster():
    places = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(places))):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(initdb).parent, folder)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.crash()
