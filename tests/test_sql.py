"""Calls of the SQL functions mostly skip Django's cursor, and must behave as if they did not."""

import json

import pytest
from django.db import DataError, IntegrityError, connection, transaction
from django.db.transaction import TransactionManagementError
from django.test.utils import CaptureQueriesContext

from orchestrator import sql
from orchestrator.models import Task, Ticket
from tests.app.tasks import add, echo

pytestmark = pytest.mark.usefixtures("empty")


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
