"""Lets a body use a connection as it would on a worker, though the test's own transaction is open on it.

Django is shown a connection in autocommit. Each of the body's transactions, and each statement outside one, is a
savepoint underneath.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import psycopg
from django.db import connections
from django.db.backends.postgresql.base import DatabaseWrapper

from orchestrator.runner.isolation import connections as loans
from orchestrator.runner.isolation import locals

BEGIN = "SAVEPOINT body"
COMMIT = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE body"
ROLLBACK = "ROLLBACK TO body; RELEASE body"
SESSION_SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%'"
# Whatever else a connection has is a library's or the test's, such as a tenant.
DJANGOS_OWN = {*vars(DatabaseWrapper({})), *dir(DatabaseWrapper), "isolation_level"}


class StateAtEntry:
    """The state in which a test entered `inline()`. Bodies find that, and not what the test has set since."""

    def __init__(self) -> None:
        self._thread_locals = locals.take_as_defaults()
        self._attributes = {wrapper.alias: _added_to(wrapper) for wrapper in connections.all()}

    @contextmanager
    def as_on_a_worker(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._thread_locals.put_in, self._thread_locals.take_out())
            for wrapper in connections.all(initialized_only=True):
                if isinstance(wrapper.connection, psycopg.Connection):
                    stack.enter_context(self._session_set_aside(wrapper))
            yield

    @contextmanager
    def _session_set_aside(self, wrapper: Any) -> Iterator[None]:
        attributes, settings = _added_to(wrapper), wrapper.connection.execute(SESSION_SETTINGS).fetchall()
        try:
            with _Savepoints(wrapper).installed() if wrapper.in_atomic_block else nullcontext():
                _replace_added(wrapper, self._attributes.get(wrapper.alias, attributes))
                loans.start_afresh(wrapper)
                yield
                wrapper.ensure_connection()
            for setting in settings:
                wrapper.connection.execute("SELECT set_config(%s, %s, false)", setting)
        finally:
            _replace_added(wrapper, attributes)


def _added_to(wrapper: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(wrapper).items() if name not in DJANGOS_OWN}


def _replace_added(wrapper: Any, attributes: dict[str, Any]) -> None:
    for name in _added_to(wrapper):
        delattr(wrapper, name)
    vars(wrapper).update(attributes)


class _Savepoints:
    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        self._raw = wrapper.connection
        self._is_open = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        attributes = vars(self._wrapper)
        before = dict(attributes)
        attributes.update(
            autocommit=True,
            in_atomic_block=False,
            savepoint_ids=[],
            atomic_blocks=[],
            run_on_commit=[],
            close_at=None,
            execute_wrappers=[self._execute, *self._wrapper.execute_wrappers],
            get_new_connection=lambda _: self._raw,
            _set_autocommit=lambda _: None,
            _commit=lambda: self._end(COMMIT),
            _rollback=lambda: self._end(ROLLBACK),
            _close=self._close,
        )
        try:
            yield
        finally:
            self._end(ROLLBACK)
            attributes.clear()
            attributes.update(before)

    def _execute(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        if not self._is_open:
            self._send(BEGIN)
            self._is_open = True
        if not self._wrapper.autocommit:
            return execute(*arguments)
        try:
            answer = execute(*arguments)
            self._end(COMMIT)
            return answer
        finally:
            self._end(ROLLBACK)

    def _end(self, how: str) -> None:
        if self._is_open:
            has_failed = self._raw.pgconn.transaction_status == psycopg.pq.TransactionStatus.INERROR
            self._send(ROLLBACK if has_failed else how)
            self._is_open = False

    def _close(self) -> None:
        self._end(ROLLBACK)
        self._send(loans.RESET)

    def _send(self, statements: str) -> None:
        with self._wrapper.wrap_database_errors:
            self._raw.execute(statements)
