"""Lends a few database connections to many attempts.

Each attempt has Django's connection objects to itself. One borrows a real connection at its first query, and gives
it back, reset, when the synchronous call returns. Settings follow the attempt to its next connection. Whatever else
lives in a session keeps the connection with the attempt.
"""

import re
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

from orchestrator.runner.sessions import driver_state, reset
from orchestrator.store import silence
from orchestrator.store.sql import OWN_TRANSACTION

COMMENT = re.compile(r"^(\s*(--.*\n|/\*(?s:.*?)\*/))+")
LOCAL_SETTING = re.compile(
    r"\s*(SET\s+(LOCAL|TRANSACTION|CONSTRAINTS)\b[^;]*|SELECT\s+set_config[^;]*true\s*\))[;\s]*$", re.I
)
SETTING = re.compile(r"\s*((RE)?SET\s[^;]*|SELECT\s+(pg_catalog\.)?set_config\s*\([^;()]*\))[;\s]*$", re.I)
LASTING = re.compile(
    r"(^|;)\s*(SET|LISTEN|PREPARE|DECLARE|LOAD|DO|CALL)\s|\bTEMP(ORARY)?\s|set_config|advisory_lock|GET_LOCK", re.I
)
RESERVE = 2
Permits = Mapping[str, threading.Semaphore]
OPEN = TransactionStatus.INTRANS, TransactionStatus.INERROR


class Pool:
    """For each alias, `permits` connections at once for those who can wait. At most `most_idle` are kept."""

    def __init__(self, permits: int) -> None:
        self.most_idle = permits
        self.permits = {alias: threading.Semaphore(permits) for alias in connections}
        self.reserve = {alias: threading.Semaphore(RESERVE) for alias in connections}
        """For the second connection of an attempt that keeps one, which could wait for ever for a permit."""
        self._idle: defaultdict[str, deque[tuple[Any, Any, float]]] = defaultdict(deque)

    def take(self, wrapper: Any) -> Any:
        with suppress(IndexError):
            while True:
                raw, wrapper.isolation_level, idle_since = self._idle[wrapper.alias].pop()
                news = select.poll()
                news.register(raw.fileno(), select.POLLIN)
                if idle_since > silence.last_cut_at and not news.poll(0):
                    return raw
                raw.close()  # an idle session hears only of its own end
        return None

    def give_back(self, wrapper: Any) -> bool:
        raw, idle = wrapper.connection, self._idle[wrapper.alias]
        with suppress(psycopg.Error):
            is_resting = raw.pgconn.transaction_status == TransactionStatus.IDLE and raw.autocommit
            if is_resting and len(idle) < self.most_idle and reset(raw):
                idle.append((raw, wrapper.isolation_level, time.monotonic()))
                return True
        return False


class Session:
    """One attempt's, on one alias."""

    def __init__(self, pool: Pool, alias: str, permits: threading.Semaphore | None) -> None:
        self.wrapper: Any = connections.create_connection(alias)
        self._permits = permits
        self.may_wait = self.has_permit = self.is_kept = self.is_reserved = self.is_canceled = False
        self._pool = pool
        self._settings: dict[str, tuple[Any, Any]] = {}
        self._is_connecting = self._has_connected = False
        self._lent_as: object = None
        self._changing_hands = threading.RLock()
        wrapper: Any = self.wrapper
        wrapper.inc_thread_sharing()
        wrapper.settings_dict = {**wrapper.settings_dict, "OPTIONS": dict(wrapper.settings_dict["OPTIONS"])}
        wrapper.connect, wrapper.get_new_connection, wrapper._close = self._connect, self._borrow, self._give_back
        wrapper.execute_wrappers.append(self._watch)

    @property
    def is_in_transaction(self) -> bool:
        raw = self.wrapper.connection
        is_open = isinstance(raw, psycopg.Connection) and raw.pgconn.transaction_status in OPEN
        return raw is not None and (is_open or self.wrapper.in_atomic_block)

    def take_permit(self) -> None:
        if (permits := self._permits) is None:
            return
        self.has_permit = self.has_permit or permits.acquire(blocking=False)
        while self.may_wait and not self.has_permit:
            if self.is_canceled:
                raise OperationalError("The attempt was stopped while it waited for a database connection.")
            self.has_permit = permits.acquire(timeout=0.1)

    def rest(self) -> None:
        """A permit that was reserved lasts until the end of the next call."""
        is_reserved, self.is_reserved = self.is_reserved, False
        if not (
            is_reserved
            or self.is_kept
            or self.is_in_transaction
            or (self.wrapper.connection and not self.wrapper.autocommit)
        ):
            self.end()

    def end(self) -> None:
        if self.wrapper.connection is not None:
            with suppress(Error):
                self.wrapper.close()
            self.wrapper.connection = None
        if self.has_permit and self._permits:
            self.has_permit = False
            self._permits.release()

    def cancel(self) -> None:
        """Its running statement, from another thread."""
        self.is_canceled = True
        with self._changing_hands, suppress(psycopg.Error):
            raw = self.wrapper.connection
            if self._lent_as and raw and raw.pgconn.transaction_status == TransactionStatus.ACTIVE:
                raw.cancel_safe(timeout=2)
                self._lent_as = None  # the cancel may strike late, so nobody else gets this connection

    def _connect(self) -> None:
        wrapper, instruments = self.wrapper, list(self.wrapper.execute_wrappers)
        self._is_connecting = True
        try:
            type(wrapper).connect(wrapper)
            if self._has_connected:  # a receiver may add its instrument each time
                wrapper.execute_wrappers = instruments
            for statement in self._settings.values():
                with wrapper.cursor() as cursor:
                    cursor.execute(*statement)
        finally:
            self._is_connecting, self._has_connected = False, True

    def _borrow(self, parameters: Any) -> Any:
        wrapper = self.wrapper
        self.take_permit()
        is_usual = wrapper.vendor == "postgresql" and wrapper.settings_dict == connections.settings[wrapper.alias]
        raw = (is_usual and self._pool.take(wrapper)) or type(wrapper).get_new_connection(wrapper, parameters)
        self._lent_as = driver_state(raw) if is_usual and isinstance(raw, psycopg.Connection) else None
        return raw

    def _give_back(self) -> None:
        wrapper = self.wrapper
        with self._changing_hands:
            lent_as, self._lent_as = self._lent_as, None
        may_stay = lent_as and lent_as == driver_state(wrapper.connection) and not wrapper.in_atomic_block
        if not (may_stay and self._pool.give_back(wrapper)):
            type(wrapper)._close(wrapper)

    def _watch(self, execute: Callable[..., Any], sql: Any, parameters: Any, many: bool, context: Any) -> Any:
        cursor = context["cursor"].cursor
        if isinstance(cursor, psycopg.Cursor) and cursor.connection is not self.wrapper.connection:
            raise InterfaceError("In an io_bound body, a cursor lasts for one synchronous call. Open another.")
        answer, text = execute(sql, parameters, many, context), _text_of(sql, cursor)
        if self._is_connecting or LOCAL_SETTING.match(text):
            return answer
        if SETTING.match(text) and not self.is_in_transaction:
            self._settings.pop(key := repr((sql, parameters)), None)
            self._settings[key] = sql, parameters
        elif isinstance(cursor, psycopg.ServerCursor) or LASTING.search(text.removeprefix(OWN_TRANSACTION)):
            self.is_kept = True
        return answer


def _text_of(sql: Any, cursor: Any) -> str:
    text = sql.as_string(cursor) if isinstance(sql, Composable) else force_str(sql, errors="replace")
    return COMMENT.sub(" ", text)


class Sessions(list[Session]):
    def __init__(self, pool: Pool, permits: Permits) -> None:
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
