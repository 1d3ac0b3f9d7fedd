"""A real PostgreSQL server of the test's own, on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from madang.testing import needs
from tests.support.servers.ports import reserved_port


class PostgresServer:
    """Starts, crashes and restarts a PostgreSQL server."""

    def __init__(self, *, fsync: bool = False) -> None:
        self._fsync = fsync  # without it, only a crash of the machine could lose data
        needs.module("procrastinate")
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = (installed[-1] if installed else Path(needs.program("initdb"))).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="madang-postgres-"))
            stack.callback(shutil.rmtree, self._folder)
            if self._user:
                shutil.chown(self._folder, self._user)
            self._port = stack.enter_context(reserved_port())
            self._log = self._folder / "log"
            self._run("initdb", "--auth=trust", "--username=madang", "--encoding=UTF8", "--no-locale", "--no-sync")
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            if (self._folder / "data/postmaster.pid").exists():
                self.crash()

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c max_connections=200 -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", str(self._log), "-o", options)

    def crash(self) -> None:
        """End every connection without warning. The next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self) -> str:
        """Returns its URL."""
        import psycopg

        name = f"madang_{secrets.token_hex(4)}"
        server = f"postgresql://madang@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program: str, *args: str) -> None:
        command = [str(self._programs / program), *args]
        env = {"PGDATA": str(self._folder / "data")}
        done = subprocess.run(command, user=self._user, cwd=self._folder, env=env, capture_output=True, timeout=120)
        if done.returncode:
            logged = self._log.read_text()[-3000:] if self._log.exists() else ""
            raise AssertionError(f"{program} failed: {done.stderr.decode()}{logged}")
