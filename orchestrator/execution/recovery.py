"""Ends attempts whose own process cannot, because it is dead or its lease has run out."""

from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from django.db import ProgrammingError

from orchestrator import database
from orchestrator.execution import transitions
from orchestrator.execution.endings import Ending
from orchestrator.models import Task

LOCK_CLASS = 0x6F726368
SIGN = f"SELECT pg_advisory_xact_lock_shared({LOCK_CLASS}, (%s %% 2147483648)::integer)"
ABORT_SIGNED = f"""
SELECT pg_terminate_backend(pid, 1000) FROM pg_locks
WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = %s %% 2147483648 AND objsubid = 2
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def sign_transaction(fence: int) -> None:
    """Mark the open transaction as this attempt's, so that it can be aborted if the attempt is lost."""
    with database.connection().cursor() as cursor:
        cursor.execute(SIGN, [fence])


def end_lost_attempt(task_id: UUID, fence: int, ending_for: Callable[[Task], Ending]) -> bool:
    """False if the task is locked just now, or the attempt has ended."""
    # A frozen worker's transaction would keep its row locks, and block the next attempt for good.
    with (
        suppress(ProgrammingError),
        database.connection().cursor() as cursor,
    ):  # another role's is not ours to end
        cursor.execute(ABORT_SIGNED, [fence])
    with database.own_transaction():
        task = Task.objects.select_for_update(skip_locked=True, no_key=True).filter(id=task_id).first()
        moved = task and transitions.end_attempt(task, fence, ending_for(task))
    if moved:
        transitions.publish(moved)
    return bool(moved)
