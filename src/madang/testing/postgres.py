"""A real PostgreSQL server of the test's own, on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from madang.system.loopback import free_port
from madang.testing import needs


class PostgresServer:
    def __init__(self, *, fsync: bool = False) -> None:
        self._fsync = fsync  # without it, only a crash of the machine could lose data
        needs.module("procrastinate")
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = (installed[-1] if installed else Path(needs.program("initdb"))).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="madang-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self._run("initdb", "--auth=trust", "--username=madang", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c max_connections=200 -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", str(self._folder / "log"), "-o", options)

    def crash(self) -> None:
        """End every connection without warning. The next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self) -> str:
        """Returns its URL."""
        import psycopg

        name, server = f"madang_{secrets.token_hex(4)}", f"postgresql://madang@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program: str, *args: str) -> None:
        command, env = [str(self._programs / program), *args], {"PGDATA": str(self._folder / "data")}
        done = subprocess.run(command, user=self._user, cwd=self._folder, env=env, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr.decode()
