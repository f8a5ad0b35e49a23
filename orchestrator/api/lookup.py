"""From an id to a handle."""

from typing import Any
from uuid import UUID

from orchestrator import database
from orchestrator.api.handles import TaskHandle
from orchestrator.definitions.limits import shown
from orchestrator.errors import NotFound
from orchestrator.models import Task


def get(id: str | UUID) -> TaskHandle[Any]:
    try:
        key = UUID(str(id).strip())
    except ValueError:
        raise NotFound(f"{shown(id)} is not the id of a task or process.") from None
    with database.explained():
        if Task.objects.filter(id=key).exists():
            return TaskHandle(key)
    raise NotFound(f"Nothing has the id {key}.")
