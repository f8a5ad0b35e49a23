"""Installs and calls the functions in the `sql` folders."""

import functools
import json
from importlib.resources import files
from typing import Any

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import Connection, errors, generators
from psycopg.pq import ExecStatus, TransactionStatus

from orchestrator.database import connection

FOLDERS = ("claims", "execution", "processes")


def install(using: str, **_: Any) -> None:
    """They hold no data and follow the code, so every `migrate` replaces them."""
    django = connections[using]
    if django.vendor != "postgresql" or "orchestrator_task" not in django.introspection.table_names():
        return
    with transaction.atomic(using), django.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('orchestrator functions'))")
        for folder in FOLDERS:
            for script in sorted((files("orchestrator") / folder / "sql").iterdir(), key=str):
                cursor.execute(script.read_text("utf-8"))


def call(function: str, *arguments: object) -> Any:
    """Arguments go as text, and the result comes as plain JSON."""
    django = connection()
    texts = [None if each is None else str(each) for each in arguments]
    if _needs_no_cursor(django):
        with django.wrap_database_errors:
            answer = _send(django.connection, _statement(function, len(texts)), texts)
    else:
        with django.cursor() as cursor:
            cursor.execute(f"SELECT to_json(orchestrator_{function}({', '.join(['%s'] * len(texts))}))::text", texts)
            (answer,) = cursor.fetchone()
    return answer and json.loads(answer)


def _needs_no_cursor(django: BaseDatabaseWrapper) -> bool:
    """A cursor is what checks health, sends BEGIN, logs and calls wrappers. It also triples the cost."""
    django.ensure_connection()
    raw = django.connection
    # Test runners and debug tools replace the method.
    if "cursor" in vars(django) or django.needs_rollback or django.execute_wrappers or django.queries_logged:
        return False
    expected = TransactionStatus.IDLE if django.autocommit else TransactionStatus.INTRANS
    return raw.pgconn.transaction_status == expected and (django.health_check_done or not django.health_check_enabled)


@functools.cache
def _statement(function: str, arguments: int) -> bytes:
    return f"SELECT to_json(orchestrator_{function}({', '.join(f'${n + 1}' for n in range(arguments))}))".encode()


def _send(raw: Connection[Any], statement: bytes, texts: list[str | None]) -> str | None:
    with raw.lock:
        raw.pgconn.send_query_params(statement, [None if each is None else each.encode() for each in texts])
        results = raw.wait(generators.execute(raw.pgconn))
    # The row comes before the commit, whose failure is a second result.
    for result in results:
        if result.status != ExecStatus.TUPLES_OK:
            raise errors.error_from_result(result)
    value = results[0].get_value(0, 0)
    return None if value is None else value.decode()
