"""Deleting finished work."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from orchestrator.errors import InvalidState
from orchestrator.models import (
    FINAL,
    Attempt,
    BulkTarget,
    Context,
    Heartbeat,
    Message,
    Operation,
    Process,
    Step,
    Task,
    Work,
)
from orchestrator.operations.record import By, operation, require


def purge(model: type[Work], id: UUID, by: By) -> None:
    with operation(model, id, "purge", by) as work:
        require(work, "purge", *FINAL)
        if not purgeable(model).filter(id=id).exists():
            raise InvalidState(f"Cannot purge {work}: it is a step of a process that has not ended.")
        delete(model, [id])


def purgeable(model: type[Work]) -> QuerySet[Any]:
    live = Process.objects.filter(finished_at=None).values("id")
    return model.objects.filter(Q(parent=None) | ~Q(parent__in=live), finished_at__isnull=False)


def delete(model: type[Work], ids: Collection[UUID] | QuerySet[Any]) -> None:
    """With all that belongs to them. The caller has a transaction, and has locked them."""
    if model is Process:
        delete(Task, Task.objects.filter(parent__in=ids).values("id"))
        if children := list(Process.objects.filter(parent__in=ids).values_list("id", flat=True)):
            delete(Process, children)
        Message.objects.filter(process__in=ids).delete()
        Step.objects.filter(process__in=ids).delete()
    else:
        Heartbeat.objects.filter(attempt__in=Attempt.objects.filter(task__in=ids).values("id")).delete()
        Attempt.objects.filter(task__in=ids).delete()
        BulkTarget.objects.filter(bulk_id__in=ids).delete()
    Context.objects.filter(id__in=ids).delete()
    Operation.objects.filter(target_id__in=ids).delete()
    model.objects.filter(id__in=ids).delete()
