"""Lends a body in a child its thread's database connections, and takes them back with nothing of its session left.

As in a request, the body finds each alias unconnected. Its first query gets the connection that is already open, so
only a body that has used one pays for resetting it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import psycopg
from django.db import Error, connections
from psycopg import sql
from psycopg.pq import TransactionStatus

from orchestrator.conf import settings
from orchestrator.patches import django_connections

logger = logging.getLogger(__name__)

# DISCARD ALL, but for the plans of the engine's functions.
RESET = (
    "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; CLOSE ALL; DEALLOCATE ALL; DISCARD TEMP; "
    "DISCARD SEQUENCES; SELECT FROM pg_advisory_unlock_all()"
)
driver_state = attrgetter("isolation_level", "read_only", "deferrable", "row_factory", "cursor_factory")


class Loan:
    def __init__(self, wrapper: Any, on_use: Callable[[Any], None]) -> None:
        self.wrapper = wrapper
        self.was_left_open = False
        self._on_use = on_use
        self._attributes = dict(vars(wrapper))
        self._settings = _copy(wrapper.settings_dict)
        self._raw = wrapper.connection
        self._is_used = not isinstance(self._raw, psycopg.Connection)
        wrapper.execute_wrappers = list(wrapper.execute_wrappers)
        if not self._is_used:
            self._driver_state = driver_state(self._raw)
            self._resting_status = self._raw.pgconn.transaction_status
            wrapper.connection, wrapper.connect = None, self._hand_over

    def end(self) -> None:
        wrapper, raw = self.wrapper, self._raw
        if self._is_used:
            raw = self._kept_connection()
        if wrapper.settings_dict != self._settings:
            wrapper.settings_dict.clear()
            wrapper.settings_dict.update(self._settings)
        close_at = wrapper.close_at
        vars(wrapper).clear()
        vars(wrapper).update(self._attributes, connection=raw, close_at=close_at)
        connections[wrapper.alias] = wrapper
        if not wrapper.force_debug_cursor:  # as it is while a test counts queries
            wrapper.queries_log.clear()
        if self._is_used:
            self._start_afresh(raw)

    def _hand_over(self) -> None:
        wrapper, self._is_used = self.wrapper, True
        del wrapper.connect
        wrapper.connection = self._raw
        if wrapper.settings_dict != self._settings:
            wrapper.close()
        elif wrapper.alias != settings().database:  # ours has just started the attempt
            wrapper.close_if_unusable_or_obsolete()
            wrapper.close_if_health_check_failed()
        wrapper.ensure_connection()
        self._on_use(wrapper)

    def _kept_connection(self) -> Any:
        wrapper, raw = self.wrapper, self.wrapper.connection
        if raw is None:
            return None
        self.was_left_open = wrapper.in_atomic_block
        may_stay = isinstance(raw, psycopg.Connection) and wrapper.settings_dict == self._settings
        if isinstance(raw, psycopg.Connection):
            is_lent, status = raw is self._raw, raw.pgconn.transaction_status
            is_resting = status == (self._resting_status if is_lent else TransactionStatus.IDLE)
            is_open = status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
            self.was_left_open |= is_open and not (is_resting and wrapper.autocommit)
            may_stay &= is_resting and wrapper.autocommit and not wrapper.in_atomic_block
            may_stay &= not is_lent or driver_state(raw) == self._driver_state
        with suppress(Error, psycopg.Error):
            if may_stay and wrapper.alias != settings().database:
                wrapper.close_if_unusable_or_obsolete()
            if may_stay and wrapper.connection and reset(wrapper):
                return raw
        wrapper.in_atomic_block = wrapper.closed_in_transaction = False
        with suppress(Error):
            wrapper.close()
        return wrapper.connection  # which SQLite keeps if its data is in memory

    def _start_afresh(self, raw: Any) -> None:
        """Django's and the project's own set-up run again, as for a new connection."""
        wrapper = self.wrapper
        wrapper.savepoint_ids, wrapper.atomic_blocks, wrapper.run_on_commit = [], [], []
        if not isinstance(raw, psycopg.Connection):
            return
        close_at, execute_wrappers = wrapper.close_at, list(wrapper.execute_wrappers)
        try:
            django_connections.set_up_again(wrapper, raw)
        except Exception as error:
            logger.warning("The connection %r could not be set up again, and is closed: %s", wrapper.alias, error)
            wrapper.close()
        wrapper.close_at = close_at
        if self._raw:  # it was set up before, and a receiver may add its wrapper each time
            wrapper.execute_wrappers = execute_wrappers


def lend_all(on_use: Callable[[Any], None]) -> list[Loan]:
    """Skips the connections that are inside a test's transaction."""
    return [Loan(wrapper, on_use) for wrapper in connections.all() if not wrapper.in_atomic_block]


def start_afresh(wrapper: Any) -> None:
    """As after a body that has used the connection."""
    loan = Loan(wrapper, lambda _: None)
    wrapper.ensure_connection()
    loan.end()


def forget_all() -> None:
    """In a body's fork, which must neither use nor close the connections that it has inherited."""
    for wrapper in connections.all(initialized_only=True):
        del connections[wrapper.alias]


def reset(wrapper: Any) -> bool:
    """False if the session has listened, since notifications may wait in the driver."""
    with psycopg.ClientCursor(wrapper.connection) as cursor:
        cursor.execute(_reset_to(wrapper.timezone_name))
        return cursor.pgresult is not None and cursor.pgresult.ntuples == 0


@cache
def _reset_to(time_zone: str | None) -> bytes:
    """Django would set the time zone next, in a round trip of its own."""
    own_zone = f"; SET TIME ZONE {sql.quote(time_zone)}" if time_zone else ""
    return f"SELECT FROM pg_listening_channels(); {RESET}{own_zone}".encode()


def _copy(settings_dict: dict[str, Any]) -> dict[str, Any]:
    return {**settings_dict, "OPTIONS": dict(settings_dict["OPTIONS"])}
