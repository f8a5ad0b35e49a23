"""Calls of the SQL functions mostly skip Django's cursor, and must behave as if they did not."""

import json
from unittest import mock

import pytest
from django.db import DataError, IntegrityError, ProgrammingError, connection, connections, transaction
from django.db.transaction import TransactionManagementError
from django.test.utils import CaptureQueriesContext

from orchestrator import Unavailable, database, sql
from orchestrator.models import Task, Ticket
from tests.app.tasks import add, echo


@pytest.fixture(autouse=True)
def unpatched_connection(empty):
    """Django's test cases leave their own `cursor` on a connection, which would hide the short way."""
    database.discard_connection()
    connection.ensure_connection()
    assert sql._needs_no_cursor(connections["default"])


@pytest.mark.parametrize("calls", [1, 2], ids=["as the first statement", "as a later one"])
def test_a_call_belongs_to_the_open_transaction(calls):
    with transaction.atomic():
        for _ in range(calls):
            add.enqueue(1)
        transaction.set_rollback(True)
        with pytest.raises(TransactionManagementError):
            add.enqueue(1)
    assert not Task.objects.exists()


def test_errors_are_djangos():
    with pytest.raises(DataError, match="bigint"):
        sql.call("leave", "'); --")
    number = Task.objects.get(id=add.enqueue(1).id).ticket
    with pytest.raises(IntegrityError):
        sql.call("join", number, number, Ticket.objects.get().owner_id, "", "q", 0, "{}")


def test_text_is_the_same_with_and_without_the_cursor_and_a_query_log_sees_the_call():
    text = "é '$1 %s \\ \0 \ud800"
    echo.enqueue(text)
    with CaptureQueriesContext(connection) as queries:
        echo.enqueue(text)
    assert ["orchestrator_enqueue" in each["sql"] for each in queries] == [True]
    assert [json.loads(each.arguments) for each in Task.objects.all()] == [{"value": text}] * 2


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("RAISE 'refused'", ProgrammingError),
        ("PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60)", Unavailable),
    ],
    ids=["refused", "cut off"],
)
def test_a_commit_that_fails_after_the_answer_was_sent_is_an_error(fault, error):
    connection.cursor().execute(f"""
        CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {fault}; END $$;
        CREATE CONSTRAINT TRIGGER fault AFTER INSERT ON orchestrator_task INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION fault()
    """)
    try:
        with pytest.raises(error):
            add.enqueue(1)
    finally:
        connection.cursor().execute("DROP FUNCTION fault CASCADE")
    assert not Task.objects.exists()


def test_a_test_runner_that_forbids_the_database_is_obeyed(django_db_blocker):
    with django_db_blocker.block(), pytest.raises(RuntimeError, match="access not allowed"):
        add.enqueue(1)
    with mock.patch.object(connections["default"], "cursor", side_effect=KeyError), pytest.raises(KeyError):
        add.enqueue(1)
    assert not Task.objects.exists()
