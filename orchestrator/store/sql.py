"""Calls the functions in the `sql` folders."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from psycopg import OperationalError, errors, pq
from pydantic_core import from_json

from orchestrator.store import silence
from orchestrator.store.database import connection
from orchestrator.store.functions import name_of

# Whatever the server's default is. A function that waits for a lock must then see what has committed meanwhile.
OWN_TRANSACTION = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "


def array(values: Iterable[int | UUID | str]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def call(function: str, *arguments: object) -> Any:
    """Arguments go as text, and the result comes as plain JSON."""
    django: Any = connection()
    statement = f"SELECT to_json({name_of(function)}({', '.join(['%s'] * len(arguments))}))::text"
    texts = [None if each is None else str(each) for each in arguments]
    with django.cursor() as cursor:
        if not _is_between_transactions(django):
            cursor.execute(statement, texts)
        else:
            if django.features.uses_server_side_binding:  # which takes one statement at a time
                statement, texts = django.ops.compose_sql(statement, texts), []
            cursor.execute(OWN_TRANSACTION + statement, texts or None)
            cursor.nextset()
        (answer,) = cursor.fetchone()
    return answer and from_json(answer)


def call_for_worker(function: str, *arguments: object) -> Any:
    """As `call`, but through psycopg's libpq interface, which no signal interrupts and no instrument sees.

    Django's cursor would take a tenth off the rate of a busy resource or a chain.
    """
    django: Any = connection()
    is_watched = django.execute_wrappers or django.force_debug_cursor
    if is_watched or django.connection is None or not _is_between_transactions(django):
        return call(function, *arguments)
    pgconn = django.connection.pgconn
    with django.wrap_database_errors:
        quote = pq.Escaping(pgconn).escape_literal
        literals = b",".join([b"NULL" if each is None else quote(str(each).encode()) for each in arguments])
        with silence.Wait(django.connection, len(literals)):
            result = pgconn.exec_(f"{OWN_TRANSACTION}SELECT to_json({name_of(function)}(".encode() + literals + b"))")
        if result.status != pq.ExecStatus.TUPLES_OK:
            state = result.error_field(pq.DiagnosticField.SQLSTATE)
            raise (_error_for(state.decode()) if state else OperationalError)(result.get_error_message())
    answer = result.get_value(0, 0)
    return answer and from_json(answer)


def _error_for(state: str) -> type[Exception]:
    try:
        return errors.lookup(state)
    except KeyError:
        return OperationalError


def _is_between_transactions(django: Any) -> bool:
    return bool(django.autocommit and django.connection.pgconn.transaction_status == pq.TransactionStatus.IDLE)
