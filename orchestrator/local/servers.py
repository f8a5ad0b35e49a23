"""The two servers. Each has a folder that only its own account can enter, and no TCP port."""

import os
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import psycopg
from redis import Redis, RedisError

from orchestrator.local import programs
from orchestrator.local.child import Child
from orchestrator.local.home import LocalStackError, server_account

NAME = "orchestrator"


class PostgreSQL:
    child: Child

    def __init__(self, folder: Path, sockets: Path, password: str) -> None:
        self._folder = folder / "postgresql"
        self._log = folder / "postgresql.log"
        self.sockets = sockets / "pg"
        self._password = password
        self.url = self.url_of(NAME)

    def url_of(self, database: str) -> str:
        return f"postgres://{NAME}:{self._password}@{quote(str(self.sockets), safe='')}:5432/{database}"

    def start(self, *settings: str) -> None:
        data, account = self._folder / "data", server_account()
        for folder in (self._folder, self.sockets):
            folder.mkdir(0o700, exist_ok=True)
            if account:
                os.chown(folder, account["user"], account["group"])
        self.programs = programs.postgresql(int((data / "PG_VERSION").read_text()) if data.exists() else None)
        if not data.exists():
            self._initialize(data)
        options = [f"--{each}" for each in ("listen_addresses=", f"unix_socket_directories={self.sockets}", *settings)]
        command: list[str | Path] = [self.programs / "postgres", "-D", data, "-p", "5432", *options]
        self.child = Child("PostgreSQL server", command, self._log, signal.SIGINT, cwd="/", **account)
        self.child.wait_until(self._has_database)

    def _initialize(self, data: Path) -> None:
        # Under another name until it is whole, since Ctrl-C can come at any point.
        draft, password = self._folder / "draft", self._folder / "password"
        shutil.rmtree(draft, ignore_errors=True)
        password.write_text(self._password)
        password.chmod(0o644)
        options = [
            f"--username={NAME}",
            f"--pwfile={password}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
        ]
        command: list[str | Path] = [self.programs / "initdb", "--no-sync", *options, draft]
        run = subprocess.run(command, capture_output=True, text=True, cwd="/", **server_account())
        password.unlink()
        if run.returncode:
            remedy = "Run as a user who is in /etc/passwd, or set DATABASE_URL and REDIS_URL to servers of your own."
            raise LocalStackError(f"{run.stderr.strip()}\n{remedy}")
        draft.rename(data)

    def _has_database(self) -> bool:
        try:
            with psycopg.connect(self.url_of("postgres"), autocommit=True) as connection:
                if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [NAME]).rowcount:
                    connection.execute(f"CREATE DATABASE {NAME}")
        except psycopg.OperationalError:
            return False
        return True


class RedisServer:
    """Saves nothing by itself: the gate is rebuilt from PostgreSQL."""

    child: Child

    def __init__(self, folder: Path, sockets: Path) -> None:
        self._log = folder / "redis.log"
        self.folder = sockets / "redis"
        self.socket = self.folder / "socket"
        self.url = f"unix://{self.socket}"

    def start(self) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        options = ["--port", "0", "--unixsocket", str(self.socket), "--save", "", "--dir", str(self.folder)]
        environment = {
            **os.environ,
            "LC_ALL": "C",
        }  # it refuses to start under a locale that is not installed
        self.child = Child("Redis server", [programs.redis(), *options], self._log, signal.SIGTERM, env=environment)
        self.child.wait_until(self._answers)

    def _answers(self) -> bool:
        try:
            with Redis.from_url(self.url) as client:
                return bool(client.ping())
        except RedisError:
            return False
