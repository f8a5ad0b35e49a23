"""Deleting finished work."""

from uuid import UUID

from orchestrator.engine import orphans
from orchestrator.errors import InvalidState
from orchestrator.models import FINAL, Work
from orchestrator.operations.record import By, operation, require
from orchestrator.processes.control.deletion import delete
from orchestrator.store import database


def purge(model: type[Work], id: UUID, by: By) -> None:
    with database.explained(), database.atomic():
        with operation(model, id, "purge", by) as work:
            require(work, "purge", *FINAL)
            if work.parent_id:  # a retry of that would otherwise run it again from the start
                raise InvalidState(f"Cannot purge {work}: it is a step, and goes with its process.")
        if paths := delete(model, [id]):
            database.after_commit(lambda: orphans.delete_unused(paths))
