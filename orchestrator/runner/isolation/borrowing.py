"""Lends a few database connections to the many attempts of a shared process.

Each attempt has Django's connection objects to itself. One borrows a real connection at its first query, and gives
it back, reset, when the synchronous call returns. Settings follow the attempt to its next connection. Whatever else
may live in a session keeps the connection with the attempt.
"""

import functools
import select
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.db import Error, InterfaceError, OperationalError, connections
from django.utils.encoding import force_str
from psycopg.pq import TransactionStatus
from psycopg.sql import Composable

from orchestrator.patches import django_connections
from orchestrator.runner import thread_pool
from orchestrator.runner.isolation.connections import driver_state, reset
from orchestrator.runner.isolation.session_changes import settings_named_in
from orchestrator.store import silence

RESERVE = 2
LOOK_EVERY = 0.1
OPEN = TransactionStatus.INTRANS, TransactionStatus.INERROR
READ_SETTINGS = "SELECT name, current_setting(name, true) FROM unnest(%s::text[]) name"
# The role comes last, since it may lack the right to change the others.
WRITE_SETTINGS = """
SELECT set_config(name, value, false) FROM (
    SELECT * FROM unnest(%s::text[], %s::text[]) wanted(name, value)
    ORDER BY name = 'role', name = 'session_authorization' OFFSET 0) wanted
WHERE current_setting(name, true) IS DISTINCT FROM value
"""


class ConnectionPool:
    """For each alias, `permits` connections at once for those who can wait. At most `most_idle` are kept."""

    def __init__(self, permits: int) -> None:
        self.most_idle = permits
        self.permits = {alias: threading.Semaphore(permits) for alias in connections}
        self.reserve = {alias: threading.Semaphore(RESERVE) for alias in connections}
        """For the second connection of an attempt that keeps one, which could wait for ever for a permit."""
        self.released_at = 0.0
        self._idle: defaultdict[str, deque[tuple[Any, Any, float]]] = defaultdict(deque)

    def take(self, wrapper: Any) -> Any:
        with suppress(IndexError):
            while True:
                raw, wrapper.isolation_level, idle_since = self._idle[wrapper.alias].pop()
                news = select.poll()
                news.register(raw.fileno(), select.POLLIN)
                if idle_since > silence.last_cut_at and not news.poll(0):  # an idle session hears only of its own end
                    return raw
                raw.close()
        return None

    def give_back(self, wrapper: Any) -> bool:
        raw, idle = wrapper.connection, self._idle[wrapper.alias]
        with suppress(psycopg.Error):
            is_resting = raw.pgconn.transaction_status == TransactionStatus.IDLE and raw.autocommit
            if is_resting and len(idle) < self.most_idle and reset(wrapper):
                idle.append((raw, wrapper.isolation_level, time.monotonic()))
                return True
        return False


class Session:
    """One attempt's, on one alias."""

    def __init__(self, pool: ConnectionPool, alias: str, permits: threading.Semaphore | None) -> None:
        self.wrapper: Any = connections.create_connection(alias)
        self.may_wait = self.has_permit = self.is_kept = self.is_reserved = self.is_canceled = False
        self._pool, self._permits = pool, permits
        self._settings: dict[str, str] = {}
        self._nominated: set[str] = set()
        self._is_connecting = self._has_connected = False
        self._lent_as: object = None
        self._changing_hands = threading.RLock()
        wrapper: Any = self.wrapper
        wrapper.inc_thread_sharing()
        wrapper.settings_dict = {**wrapper.settings_dict, "OPTIONS": dict(wrapper.settings_dict["OPTIONS"])}
        wrapper.execute_wrappers.append(self._check_cursor)
        django_connections.route(wrapper, self._connect, self._borrow, self._give_back)

    @property
    def is_in_transaction(self) -> bool:
        raw = self.wrapper.connection
        is_open = isinstance(raw, psycopg.Connection) and raw.pgconn.transaction_status in OPEN
        return raw is not None and (is_open or self.wrapper.in_atomic_block)

    def take_permit(self) -> None:
        """While it waits, its thread does not count against its pool, so other calls go on."""
        if (permits := self._permits) is None:
            return
        self.has_permit = self.has_permit or permits.acquire(blocking=False)
        with thread_pool.Waiter() as waiter:
            while self.may_wait and not self.has_permit:
                if self.is_canceled:
                    raise OperationalError("The attempt was stopped while it waited for a database connection.")
                waiter.stand_aside(is_stalled=time.monotonic() > self._pool.released_at + LOOK_EVERY)
                self.has_permit = permits.acquire(timeout=LOOK_EVERY)

    def rest(self) -> None:
        """After a call. A permit that was reserved lasts until the end of the next one."""
        is_reserved, self.is_reserved, raw = self.is_reserved, False, self.wrapper.connection
        if is_reserved or self.is_kept or self.is_in_transaction or (raw and not self.wrapper.autocommit):
            return
        try:
            if raw and self._nominated:
                values = psycopg.ClientCursor(raw).execute(
                    READ_SETTINGS, [list(self._nominated | self._settings.keys())]
                )
                self._settings = {name: value for name, value in values if value is not None}
        except psycopg.Error:
            self.is_kept = True
        else:
            self._nominated.clear()
            self.end()

    def end(self) -> None:
        if self.wrapper.connection is not None:
            with suppress(Error):
                self.wrapper.close()
            self.wrapper.connection = None
        if self.has_permit and self._permits:
            self.has_permit, self._pool.released_at = False, time.monotonic()
            self._permits.release()

    def cancel(self) -> None:
        """Its running statement, from another thread."""
        self.is_canceled = True
        with self._changing_hands, suppress(psycopg.Error):
            raw = self.wrapper.connection
            if self._lent_as and raw and raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
                raw.cancel_safe(timeout=2)
                self._lent_as = None  # the cancel may strike late, so nobody else gets this connection

    def note_statement(self, statement: Any, parameters: Any) -> None:
        if self._is_connecting or self.is_kept:
            return
        raw = self.wrapper.connection
        text = statement.as_string(raw) if isinstance(statement, Composable) else force_str(statement, errors="replace")
        names = settings_named_in(text, parameters)
        self.is_kept = names is None or bool(names and not isinstance(raw, psycopg.Connection))
        self._nominated.update(names or ())

    def _connect(self) -> None:
        wrapper, instruments = self.wrapper, list(self.wrapper.execute_wrappers)
        self._is_connecting = True
        try:
            type(wrapper).connect(wrapper)
            if self._has_connected:  # a receiver may add its instrument each time
                wrapper.execute_wrappers = instruments
            if self._settings:
                with wrapper.wrap_database_errors:
                    wrapper.connection.execute(WRITE_SETTINGS, [list(self._settings), list(self._settings.values())])
        finally:
            self._is_connecting, self._has_connected = False, True

    def _borrow(self, parameters: Any) -> Any:
        wrapper = self.wrapper
        self.take_permit()
        is_usual = wrapper.vendor == "postgresql" and wrapper.settings_dict == connections.settings[wrapper.alias]
        raw: Any = (is_usual and self._pool.take(wrapper)) or type(wrapper).get_new_connection(wrapper, parameters)
        if wrapper.vendor == "postgresql":
            raw.cursor_factory, raw.borrower = _noting_statements(raw.cursor_factory), self
        self._lent_as = driver_state(raw) if is_usual else None
        return raw

    def _give_back(self) -> None:
        wrapper = self.wrapper
        with self._changing_hands:
            lent_as, self._lent_as = self._lent_as, None
        may_stay = lent_as and lent_as == driver_state(wrapper.connection) and not wrapper.in_atomic_block
        if not (may_stay and self._pool.give_back(wrapper)):
            django_connections.really_close(wrapper)

    def _check_cursor(self, execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
        cursor = context["cursor"].cursor
        if isinstance(cursor, psycopg.ServerCursor):
            self.is_kept = True
        elif self.wrapper.vendor != "postgresql":
            self.note_statement(sql, None)
        elif cursor.connection.pgconn is not getattr(self.wrapper.connection, "pgconn", None):
            raise InterfaceError("In an io_bound body, a cursor lasts for one synchronous call. Open another.")
        return execute(sql, parameters, many, context)


class Sessions(list[Session]):
    def __init__(self, pool: ConnectionPool, permits: Mapping[str, threading.Semaphore]) -> None:
        super().__init__(Session(pool, alias, permits.get(alias)) for alias in connections)

    @property
    def keep_a_connection(self) -> bool:
        return any(session.has_permit or session.wrapper.connection for session in self)

    @contextmanager
    def in_use(self, *, may_wait: bool) -> Iterator[None]:
        """As this thread's connections. One that may not wait goes without a permit if there is none."""
        before = connections.all(initialized_only=True)
        for session in self:
            session.may_wait, connections[session.wrapper.alias] = may_wait, session.wrapper
        try:
            yield
        finally:
            for session in self:
                with suppress(AttributeError):
                    del connections[session.wrapper.alias]
                session.rest()
            for wrapper in before:
                connections[wrapper.alias] = wrapper

    def end(self) -> bool:
        """True if a transaction was left open."""
        was_left_open = any(session.is_in_transaction for session in self)
        for session in self:
            session.end()
        return was_left_open


class _Noting:
    """Mixed into psycopg's cursor class. Django's execute wrappers miss `callproc`, and the driver's own cursors."""

    connection: Any

    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        self.connection.borrower.note_statement(query, params)
        return super().execute(query, params, **options)  # type: ignore[misc]

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
        self.connection.borrower.note_statement(query, None)
        return super().executemany(query, params_seq, **options)  # type: ignore[misc]

    def stream(self, query: Any, params: Any = None, **options: Any) -> Any:
        self.connection.borrower.is_kept = True
        return super().stream(query, params, **options)  # type: ignore[misc]


@functools.cache
def _noting_statements(cursor_class: type) -> type:
    return (
        cursor_class if issubclass(cursor_class, _Noting) else type(cursor_class.__name__, (_Noting, cursor_class), {})
    )
