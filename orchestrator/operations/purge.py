"""Deleting finished work."""

from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from orchestrator.errors import InvalidState
from orchestrator.models import (
    FINAL,
    Process,
    Work,
)
from orchestrator.operations.record import By, operation, require
from orchestrator.processes.deletion import delete


def purge(model: type[Work], id: UUID, by: By) -> None:
    with operation(model, id, "purge", by) as work:
        require(work, "purge", *FINAL)
        if not purgeable(model).filter(id=id).exists():
            raise InvalidState(f"Cannot purge {work}: it is a step of a process that has not ended.")
        delete(model, [id])


def purgeable(model: type[Work]) -> QuerySet[Any]:
    live = Process.objects.filter(finished_at=None).values("id")
    return model.objects.filter(Q(parent=None) | ~Q(parent__in=live), finished_at__isnull=False)
