"""The orchestrator's PostgreSQL connection, which is Django's for the configured alias."""

import asyncio
import functools
import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID
from weakref import WeakSet

from asgiref.sync import AsyncToSync
from django.db import Error, InterfaceError, InternalError, OperationalError, ProgrammingError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg import errors, pq
from psycopg.conninfo import make_conninfo

from orchestrator.conf import settings
from orchestrator.errors import Unavailable
from orchestrator.store import silence
from orchestrator.store.functions import name_of

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

OUTAGES = (OperationalError, InterfaceError)
"""Errors after which the same statement may succeed."""
PASSING = "08", "25", "40", "42", "53", "55", "57", "58"
"""Classes of SQLSTATE."""
READ_ONLY = "PostgreSQL is read-only. Wait for the failover to end, or check default_transaction_read_only."
OUT_OF_DATE = (
    "The database is not up to date. Run `orchestrator migrate`. If a newer release has, this program is too old."
)

sync_thread: ContextVar[Executor | None] = ContextVar("sync_thread", default=None)
"""Where an `async def` body's synchronous calls run."""


_checked: WeakSet[object] = WeakSet()


class OwnHook(functools.partial[object]):
    """One of ours among a transaction's `on_commit` hooks."""


def connection() -> BaseDatabaseWrapper:
    return connections[settings().database]


def atomic(*, savepoint: bool = True) -> transaction.Atomic:
    return transaction.atomic(settings().database, savepoint)


def after_commit(action: Callable[[], object]) -> None:
    wrapper: Any = connection()
    if wrapper.autocommit and not wrapper.in_atomic_block:
        action()
        return
    with atomic(savepoint=False):  # without a block, Django takes no hook while autocommit is off
        wrapper.on_commit(OwnHook(action))
    if not (wrapper.in_atomic_block and wrapper.commit_on_exit):
        wrapper.commit = functools.partial(_commit_by_hand, wrapper)


def take_own_hooks() -> list[Any]:
    hooks = connection().run_on_commit
    own = [each for each in hooks if isinstance(each[1], OwnHook)]
    hooks[:] = [each for each in hooks if not isinstance(each[1], OwnHook)]
    return own


def _commit_by_hand(wrapper: Any) -> None:
    """Django would keep our hooks until autocommit is on again."""
    del wrapper.commit
    wrapper.commit()
    for _, hook, _ in take_own_hooks():
        hook()


def in_transaction() -> bool:
    return not connection().get_autocommit()


def now() -> datetime:
    with connection().cursor() as cursor:
        cursor.execute(f"SELECT {name_of('now')}()")
        return cast(datetime, cursor.fetchone()[0])


def may_pass(error: BaseException) -> bool:
    """An outage, a conflict, or a schema or privilege that is changing: nothing that the data would cause again."""
    state = getattr(error.__cause__, "sqlstate", None)
    return state.startswith(PASSING) if state else isinstance(error, OUTAGES)


def is_broken() -> bool:
    raw = connection().connection
    return raw is None or bool(raw.closed)


def discard_connection(alias: str | None = None) -> None:
    """Close this thread's connection and forget all about it, open `atomic` blocks included."""
    alias = alias or settings().database
    with suppress(Error):
        connections[alias].close()
    del connections[alias]


def prepare_for_workers() -> None:
    """No connection may be shared across a fork, and ours must give up on a server that vanishes without a word."""
    for each in connections.all():
        each.close()
        if each.settings_dict["OPTIONS"].get("pool"):
            each.close_pool()  # type: ignore[attr-defined]
            del each.settings_dict["OPTIONS"]["pool"]
    options = connection().settings_dict["OPTIONS"]
    patience = {
        "connect_timeout": 5,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 20_000,
    }
    if sys.platform == "darwin":
        options.setdefault("gssencmode", "disable")  # that code can crash after a fork
    for name, value in patience.items():
        options.setdefault(name, value)
    connection_created.connect(
        functools.partial(_refuse_half_a_database, connection().settings_dict["NAME"]), weak=False
    )


def wait_for_the_server() -> None:
    """While it is down or starting. Any other error, such as a wrong password, is raised."""
    wrapper, is_up, has_said = connection(), False, False
    given: Any = wrapper.get_connection_params()
    place = make_conninfo(
        **{name: given.get(name) for name in ("host", "hostaddr", "port", "service", "user", "dbname")},
        connect_timeout=5,
    )
    while True:
        try:
            wrapper.ensure_connection()
            return
        except OperationalError as error:
            if is_up:
                raise
            is_up = pq.PGconn.ping(place.encode()) not in (pq.Ping.NO_RESPONSE, pq.Ping.REJECT)
            if not (is_up or has_said):
                logger.warning("Waiting for PostgreSQL: %s", str(error).strip().partition("\n")[0])
                has_said = True
            time.sleep(0.5 * (not is_up))


def _refuse_half_a_database(name: str, connection: Any, **_: object) -> None:
    """A restore brings back the keys last. Whatever a role wrote before that would collide with the restored rows."""
    raw = connection.connection
    if (connection.alias, connection.settings_dict["NAME"]) == (settings().database, name) and raw not in _checked:
        with connection.wrap_database_errors:
            is_whole = raw.execute("SELECT to_regclass('orchestrator_worker_pkey')").fetchone()[0]
        if not is_whole:
            connection.close()
            raise Unavailable("The database is being restored.")
        _checked.add(raw)


@contextmanager
def explained(*, is_watched: bool = True) -> Iterator[None]:
    """Turn a missing or silent server, or a missing schema, into a short error with its remedy."""
    try:
        with _watched() if is_watched else nullcontext():
            yield
    except Unavailable:
        raise
    except OUTAGES as error:
        if not is_broken():
            raise
        if not connection().in_atomic_block:
            connection().close()  # so that the next call connects afresh
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"Cannot reach PostgreSQL: {cause}. Check that it runs, and check DATABASE_URL or DATABASES."
        ) from error
    except InternalError as error:
        if not isinstance(error.__cause__, errors.ReadOnlySqlTransaction):
            raise
        raise Unavailable(READ_ONLY) from error
    except ProgrammingError as error:
        missing = errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedFunction
        if not isinstance(error.__cause__, missing):
            raise
        raise Unavailable(OUT_OF_DATE) from error


@contextmanager
def _watched() -> Iterator[None]:
    wrapper = connection()
    if silence.watches_every_wait or silence.watch_statement in wrapper.execute_wrappers:
        yield
        return
    wrapper.execute_wrappers.append(silence.watch_statement)
    try:
        yield
    finally:  # not by position, since a receiver of connection_created may have added its own
        wrapper.execute_wrappers.remove(silence.watch_statement)


@contextmanager
def own_transaction(isolation: str = "READ COMMITTED") -> Iterator[None]:
    """For a worker or a scheduler. It waits briefly for locks and, should this program freeze, lets go of its own."""
    is_outermost = not in_transaction()
    with atomic():
        if is_outermost:
            with connection().cursor() as cursor:
                cursor.execute(
                    f"SET TRANSACTION ISOLATION LEVEL {isolation}; SET LOCAL lock_timeout = '1s'; "
                    "SET LOCAL idle_in_transaction_session_timeout = '5s'"
                )
        yield


def limit_lock_waits(seconds: float = 1) -> None:
    """For the rest of the transaction."""
    with connection().cursor() as cursor:
        cursor.execute(f"SET LOCAL lock_timeout = {round(seconds * 1000)}")


def try_transaction_lock(name: str) -> bool:
    with connection().cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(hashtext(%s))", [f"orchestrator {name}"])
        return bool(cursor.fetchone()[0])


def try_transaction_locks(keys: Collection[UUID]) -> list[UUID]:
    """Those that it got."""
    with connection().cursor() as cursor:
        query = "SELECT key FROM unnest(%s::uuid[]) key WHERE pg_try_advisory_xact_lock(uuid_hash_extended(key, 0))"
        cursor.execute(query, [list(keys)])
        return [key for (key,) in cursor.fetchall()]


def execute_together(statements: str, parameters: Sequence[object]) -> None:
    """Several statements in one round trip, even if the project binds parameters on the server."""
    wrapper: Any = connection()
    with wrapper.cursor() as cursor:
        cursor.execute(wrapper.ops.compose_sql(statements, parameters))


def beside_the_loop(function: Callable[P, T]) -> Callable[P, T]:
    """Lets an `async def` body call this. It runs in the thread that has the body's connection and transaction."""

    @functools.wraps(function)
    def call_from_any_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        owner = running_loop() and (getattr(AsyncToSync.executors, "current", None) or sync_thread.get())
        return owner.submit(function, *args, **kwargs).result() if owner else function(*args, **kwargs)

    return call_from_any_thread


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
