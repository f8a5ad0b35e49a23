"""Ends a wait for PostgreSQL when no answer can come any more, as behind a proxy that has gone mute.

TCP's timeouts miss that case, since the proxy still acknowledges every packet, and a fixed deadline would end slow
statements too. So a thread asks PostgreSQL, on a new connection, whether it is still at work on the statement.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.db import connections

from orchestrator import background
from orchestrator.conf import settings

logger = logging.getLogger(__name__)

LONGEST_PATIENCE = 5.0
TIME_TO_ASK = 2
SLOWEST_LINK = 1_000_000
"""In bytes a second. A large request gets that much longer to arrive."""
# ClientWrite is a large answer on a slow link, or a proxy that has stopped reading.
# A pooler makes up the process ids that its clients see. Behind one, any slow statement of the same name may be ours.
IS_AT_WORK = """
SELECT pg_backend_pid() = %(asker)s, EXISTS (
    SELECT FROM pg_stat_activity
    WHERE wait_event IS DISTINCT FROM 'ClientRead' AND (wait_event IS DISTINCT FROM 'ClientWrite' OR %(is_early)s)
        AND CASE WHEN pg_backend_pid() = %(asker)s THEN pid = %(pid)s
        ELSE application_name = %(name)s AND usename = session_user AND query_start < now() - interval '0.5 s' END)
"""
END_SESSION = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = %s AND usename = session_user AND backend_start < now() - make_interval(secs => %s)
"""

watches_every_wait = False
"""True in a role. Any other program has only the orchestrator's own statements watched."""
last_cut_at = float("-inf")
"""On the monotonic clock. A connection that has been idle since before then is likely to be mute too."""
_waits: set["Wait"] = set()
_watchers: dict[int, object] = {}


class Wait:
    """A `with` block in which a psycopg connection awaits the answer to a request of about `size` bytes."""

    __slots__ = "ask_at", "heard_at", "is_doubted", "raw"

    def __init__(self, raw: Any, size: int = 0) -> None:
        self.raw = raw
        self.heard_at, self.ask_at, self.is_doubted = time.monotonic() + size / SLOWEST_LINK, 0.0, False

    def __enter__(self) -> "Wait":
        if not _watchers:
            _start_watcher()
        _waits.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _waits.discard(self)


def watch_statement(execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
    """One of Django's execute wrappers."""
    values = parameters if type(parameters) in (list, tuple) else ()
    size = sum(len(each) for each in (sql, *values) if type(each) is str)
    with Wait(context["connection"].connection, size):
        return execute(sql, parameters, many, context)


def _start_watcher() -> None:
    if _watchers.setdefault(os.getpid(), own := object()) is own:
        with suppress(RuntimeError):  # no room for a thread, which must not cost the statement
            background.start("silence", _watch)


def _watch() -> None:
    patience = LONGEST_PATIENCE
    while True:
        with suppress(Exception):  # a test may be changing the settings
            patience = min(settings().lease / 8, LONGEST_PATIENCE)
        time.sleep(patience / 4)
        for wait in _waits.copy():
            if time.monotonic() < max(wait.heard_at + patience, wait.ask_at):
                wait.is_doubted = False
                continue
            try:
                _look_into(wait)
            except Exception as error:  # such as too many connections, which says nothing about this one
                logger.debug("Cannot ask PostgreSQL about a long wait: %s", error)
                wait.ask_at = time.monotonic() + patience


def _look_into(wait: Wait) -> None:
    """It takes two verdicts in a row to cut a connection, since at the first the answer may be on its way."""
    heard_at, lease = wait.heard_at, settings().lease
    waited = time.monotonic() - heard_at
    with _socket_of(wait.raw) as mute:
        pid, name = wait.raw.info.backend_pid, wait.raw.info.parameter_status("application_name") or ""
        try:
            with _new_connection() as asker:
                facts = {"asker": asker.info.backend_pid, "pid": pid, "name": name, "is_early": waited < lease / 2}
                is_direct, is_at_work = asker.execute(IS_AT_WORK, facts).fetchall()[0]
                if is_at_work:
                    wait.is_doubted, wait.ask_at = False, time.monotonic() + min(waited, lease / 4)
                elif not wait.is_doubted:
                    wait.is_doubted = True
                elif wait in _waits and wait.heard_at == heard_at:
                    _cut(mute, waited)
                    if is_direct:  # or the session would keep its locks for as long as the proxy keeps it open
                        asker.execute(END_SESSION, [pid, waited])
        except psycopg.errors.ConnectionTimeout:
            if waited > lease and wait in _waits:
                _cut(mute, waited)


@contextmanager
def _new_connection() -> Iterator[psycopg.Connection[Any]]:
    parameters = {**connections[settings().database].get_connection_params(), "connect_timeout": TIME_TO_ASK}
    with psycopg.connect(**parameters, autocommit=True) as raw, _socket_of(raw) as own:
        (timer := threading.Timer(TIME_TO_ASK, _shut_down, [own])).start()
        try:
            yield raw
        finally:
            timer.cancel()


def _cut(mute: socket.socket, waited: float) -> None:
    global last_cut_at
    logger.warning("PostgreSQL's answer has not come in %.0f s and never will, so its connection is closed.", waited)
    last_cut_at = time.monotonic()
    _shut_down(mute)


def _socket_of(raw: psycopg.Connection[Any]) -> socket.socket:
    """A duplicate, since the connection's own descriptor can be closed and given to another file at any moment."""
    return socket.socket(fileno=os.dup(raw.fileno()))


def _shut_down(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _forget_parent() -> None:
    _waits.clear()
    _watchers.clear()


os.register_at_fork(after_in_child=_forget_parent)
