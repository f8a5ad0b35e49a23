"""What `current()` and contexts are for stored work."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db.models import Exists

from orchestrator import models
from orchestrator.definitions.progress import Progress
from orchestrator.errors import InvalidState
from orchestrator.runner.context import Context, Edit
from orchestrator.runner.current import Current
from orchestrator.store import database

if TYPE_CHECKING:
    from orchestrator.runner.attempt import Attempt


class StoredContext(Context):
    """With a fence, writes are accepted only for as long as that attempt is open."""

    def __init__(self, owner_id: UUID | str, fence: int | None = None) -> None:
        self._owner_id = owner_id
        self._fence = fence

    @database.beside_the_loop
    def apply(self, edit: Edit) -> dict[str, Any]:
        row = models.Context.of(self._owner_id)
        if self._fence is None:
            return row.apply(edit)
        open_attempt = models.Attempt.objects.filter(id=self._fence, ended_at=None)
        tried = False

        def edit_while_open(values: dict[str, Any]) -> None:
            nonlocal tried
            if tried and not open_attempt.exists():
                raise InvalidState("This attempt is over, so it can no longer write to the context.")
            tried = True
            edit(values)

        return row.apply(edit_while_open, Exists(open_attempt))

    @database.beside_the_loop
    def _read(self) -> dict[str, Any]:
        return models.Context.read(self._owner_id)


class StoredCurrent(Current):
    def __init__(self, attempt: "Attempt") -> None:
        job, self._attempt = attempt.job, attempt
        self.task_id, self.name, self.labels = job.task, job.name, job.labels
        self.number, self.fence = job.number, job.fence
        self.scheduled_for = datetime.fromisoformat(job.scheduled_for).astimezone(UTC) if job.scheduled_for else None
        self.context = StoredContext(job.task, job.fence)
        self.process_context = StoredContext(job.process, job.fence) if job.process else None

    def heartbeat(self) -> None:
        self._attempt.beat()

    def _report(self, progress: Progress) -> None:
        if self._attempt.beat():
            self._attempt.slot.report(progress)
