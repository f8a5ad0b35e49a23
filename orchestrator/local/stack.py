"""The servers and the roles that run on them."""

import json
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from orchestrator.local.child import Child
from orchestrator.local.home import make_passable, open_private, server_account
from orchestrator.local.servers import PostgreSQL, RedisServer

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stack:
    """Its addresses are known as soon as it is made. Leaving the `with` block stops all that was started."""

    def __init__(self, keep_in: Path | None = None) -> None:
        # Always /tmp: a socket's path must be short, and TMPDIR may be closed to `nobody`.
        self._scratch = Path(tempfile.mkdtemp(prefix="orchestrator-", dir="/tmp"))
        self._scratch.chmod(0o711 if server_account() else 0o700)
        self.folder = make_passable(keep_in) if keep_in else self._scratch
        self.secrets = _secrets(self.folder / "secrets.json")
        self.postgresql = PostgreSQL(self.folder, self._scratch, self.secrets["database"])
        self.redis = RedisServer(self.folder, self._scratch)
        self.roles: list[Child] = []
        self.environment = {
            "DATABASE_URL": self.postgresql.url,
            "REDIS_URL": self.redis.url,
            "ORCHESTRATOR_REDIS_URL": self.redis.url,
            "SECRET_KEY": self.secrets["django"],
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _handling(signal.SIG_IGN):
            for role in self.roles:
                role.ask_to_stop()
            for child in (*self.roles, *self._servers()):
                child.stop()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def start_servers(self) -> None:
        self.postgresql.start()
        self.redis.start()

    def start_role(self, role: str, *arguments: str, **environment: str) -> Child:
        command = [sys.executable, "-m", "orchestrator", role, *arguments]
        # A worker hands its work back rather than keep the user waiting.
        stop_with = signal.SIGQUIT if role == "worker" else signal.SIGTERM
        self.roles.append(Child(role, command, None, stop_with, env={**os.environ, **self.environment, **environment}))
        return self.roles[-1]

    def check(self) -> None:
        for child in (*self._servers(), *self.roles):
            child.check()

    def _servers(self) -> list[Child]:
        return [server.child for server in (self.redis, self.postgresql) if hasattr(server, "child")]


@contextmanager
def stack_for_this_program(keep_in: Path | None = None) -> Iterator[Stack]:
    """A stack that the bundled site will use, and that is stopped on any signal that would end us."""
    with _handling(signal.default_int_handler), Stack(keep_in) as stack:
        os.environ.update(stack.environment)
        yield stack


@contextmanager
def _handling(handler: "signal._HANDLER") -> Iterator[None]:
    with ExitStack() as restore:
        for number in ENDING_SIGNALS:
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _secrets(path: Path) -> dict[str, str]:
    if not path.exists():
        with open_private(path, "w") as file:
            sizes = {"database": 16, "django": 32, "login": 10}
            json.dump({name: secrets.token_hex(size) for name, size in sizes.items()}, file)
    return dict(json.loads(path.read_text()))
