"""Deleting finished work, with all that belongs to it."""

from collections.abc import Collection, Iterable
from typing import Any
from uuid import UUID

from django.db.models import OuterRef, QuerySet, Subquery

from orchestrator.engine import orphans
from orchestrator.models import (
    Attempt,
    BulkTarget,
    Context,
    Heartbeat,
    MergedCall,
    Message,
    Operation,
    Process,
    Step,
    Task,
    Work,
)


def delete(model: type[Work], ids: Collection[UUID] | QuerySet[Any]) -> set[str]:
    """The record of operations stays. The caller has a transaction, and has locked them. Returns their files."""
    paths: set[str] = set()
    if model is Process:
        ids = with_descendants(ids)
        paths |= delete(Task, Task.objects.filter(parent__in=ids).values("id"))
        paths |= orphans.delete_rows(Message.objects.filter(process__in=ids))
        Step.objects.filter(process__in=ids).delete()
    else:
        Heartbeat.objects.filter(attempt__in=Attempt.objects.filter(task__in=ids).values("id")).delete()
        Attempt.objects.filter(task__in=ids).delete()
        BulkTarget.objects.filter(bulk_id__in=ids).delete()
    MergedCall.objects.filter(run_id__in=ids).delete()
    paths |= orphans.delete_rows(Context.objects.filter(id__in=ids))
    name = Subquery(model.objects.filter(id=OuterRef("target_id")).values("name"))
    Operation.objects.filter(target_id__in=ids).update(target_name=name)
    return paths | orphans.delete_rows(model.objects.filter(id__in=ids))


def with_descendants(processes: Iterable[UUID]) -> list[UUID]:
    level = ids = list(processes)
    while level := list(Process.objects.filter(parent__in=level).values_list("id", flat=True)):
        ids += level
    return ids
