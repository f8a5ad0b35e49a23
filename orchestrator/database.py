"""The orchestrator's PostgreSQL connection, which is Django's for the configured alias."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, InterfaceError, OperationalError, ProgrammingError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import errors

from orchestrator.conf import settings
from orchestrator.errors import Unavailable

OUTAGES = (OperationalError, InterfaceError)
"""Errors after which the same statement may succeed."""


def connection() -> BaseDatabaseWrapper:
    return connections[settings().database]


def atomic() -> transaction.Atomic:
    return transaction.atomic(using=settings().database)


def after_commit(action: Callable[[], object]) -> None:
    transaction.on_commit(action, using=settings().database)


def in_transaction() -> bool:
    return not connection().get_autocommit()


def call(function: str, *arguments: Any) -> Any:
    """Call one of the functions in the `sql` folders."""
    with connection().cursor() as cursor:
        cursor.execute(f"SELECT orchestrator_{function}({', '.join(['%s'] * len(arguments))})", arguments)
        return cursor.fetchone()[0]


def is_broken() -> bool:
    raw = connection().connection
    return raw is None or bool(raw.closed)


def discard_connection(alias: str | None = None) -> None:
    """Close this thread's connection and forget all about it, open `atomic` blocks included."""
    alias = alias or settings().database
    with suppress(Error):
        connections[alias].close()
    del connections[alias]


def notice_dead_peers() -> None:
    """Make this program's connections give up on a server that has vanished without a word."""
    options = connection().settings_dict["OPTIONS"]
    patience = {
        "connect_timeout": 5,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 20_000,
    }
    for name, value in patience.items():
        options.setdefault(name, value)


@contextmanager
def explained() -> Iterator[None]:
    """Turn a missing server or schema into a short error with its remedy."""
    try:
        yield
    except Unavailable:
        raise
    except OUTAGES as error:
        if not is_broken():
            raise
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"Cannot reach PostgreSQL: {cause}. Check that it runs, and check DATABASE_URL or DATABASES."
        ) from error
    except ProgrammingError as error:
        missing = errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedFunction
        if not isinstance(error.__cause__, missing):
            raise
        raise Unavailable("The database is not up to date. Run `orchestrator migrate`.") from error


def try_transaction_lock(name: str) -> bool:
    """A lock among schedulers. Should its holder freeze, the server ends the transaction."""
    with connection().cursor() as cursor:
        cursor.execute(
            "SELECT pg_try_advisory_xact_lock(hashtext(%s)), "
            "set_config('idle_in_transaction_session_timeout', '5s', true)",
            [f"orchestrator {name}"],
        )
        return bool(cursor.fetchone()[0])
