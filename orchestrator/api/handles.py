"""Handles: small objects that stand for stored work, and read it fresh each time."""

import json
from typing import Any, ClassVar, Generic, TypeVar
from uuid import UUID

from orchestrator import database
from orchestrator.claims.blockers import Blocker, blockers_of
from orchestrator.definitions import registry
from orchestrator.definitions.durations import Duration, seconds
from orchestrator.definitions.limits import LONGEST_DURATION
from orchestrator.errors import Canceled, Failed, InvalidState, NotFound
from orchestrator.execution import wakeups
from orchestrator.execution.context import Context
from orchestrator.execution.current import Attempt as RunningAttempt
from orchestrator.execution.current import Progress
from orchestrator.execution.stored_context import StoredContext
from orchestrator.models import Attempt, State, Task, Ticket, Work
from orchestrator.models.base import Clock
from orchestrator.operations import tasks

R = TypeVar("R")


class Handle(Generic[R]):
    _model: ClassVar[type[Work]]

    def __init__(self, id: UUID) -> None:
        self._id = id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    @property
    def id(self) -> str:
        return str(self._id)

    @property
    def name(self) -> str:
        return str(self._read("name").name)

    @property
    def state(self) -> str:
        return str(self._read("state").state)

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._read("labels").labels)

    @property
    def context(self) -> Context:
        return StoredContext(self._id)

    @property
    def error(self) -> str | None:
        """Why it failed or stalled."""
        work = self._read("state", "error")
        return str(work.error) if work.state in (State.FAILED, State.STALLED) else None

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the value. Raises Failed, Canceled, or TimeoutError if the work goes on."""
        patience = None if timeout is None else seconds("`timeout`", timeout, least=-LONGEST_DURATION)
        work = self._finished()
        if work is None:
            refuse_endless_wait("result()")
            work = wakeups.wait_for(self._id, self._finished, patience)
        if work is None:
            raise TimeoutError(f"{self.name} {self.id} is still {self.state} after {patience:g} s.")
        if work.state == State.CANCELED:
            raise Canceled(f"{work} was canceled.", id=self.id)
        if work.state == State.FAILED:
            raise Failed(work.error, id=self.id, type=work.error_type, reason=work.error_reason)
        definition = registry.known(work.name)
        return definition.signature.decode_result(work.result) if definition else json.loads(work.result)  # type: ignore[no-any-return]

    def _finished(self) -> Any:
        work = self._read("name", "state", "result", "error", "error_type", "error_reason")
        return work if work.is_final else None

    def _read(self, *fields: str) -> Any:
        with database.explained():
            try:
                row = self._model.objects.only(*fields).filter(id=self._id).first()
            except database.OUTAGES:
                if database.in_transaction() or not database.is_broken():
                    raise
                database.connection().close()  # the server restarted since our last read
                row = self._model.objects.only(*fields).filter(id=self._id).first()
        if row is None:
            raise NotFound(f"Nothing has the id {self.id}: its transaction is open or rolled back, or it was purged.")
        return row


class TaskHandle(Handle[R]):
    _model = Task

    @property
    def attempts(self) -> int:
        """How often the body has been started."""
        return int(self._read("attempts").attempts)

    @property
    def progress(self) -> Progress | None:
        reports = Attempt.objects.filter(task=self._id, progress__isnull=False).order_by("-number")
        latest = reports.values_list("progress", flat=True).first()
        return Progress(*latest) if latest else None

    @property
    def waiting_for(self) -> str | None:
        task = self._read("state", "resting_for", "ticket")
        if task.state == State.SCHEDULED:
            return str(task.resting_for or "timer")
        if task.state != State.WAITING:
            return None
        if Ticket.objects.filter(number=task.ticket, ready_at__gt=Clock()).exists():
            return str(task.resting_for or "retry")
        return "resource" if self.blocked_by else "worker"

    @property
    def blocked_by(self) -> list[Blocker]:
        """The holders and the nearest earlier waiters in its way."""
        task = self._read("ticket", "resources")
        return blockers_of(task.ticket, task.resource_modes) if task.ticket else []

    def cancel(self, *, reason: str = "") -> None:
        """Work that has not started is canceled at once. A running body is stopped first."""
        tasks.cancel(self._id, reason=reason)


def refuse_endless_wait(what: str) -> None:
    if RunningAttempt.on_worker:
        raise InvalidState(
            f"{what} cannot wait inside a task's body, which may hold the very worker or resource that is needed. "
            "Use a process, or raise PollAgain."
        )
    if database.in_transaction():
        raise InvalidState(f"{what} cannot wait inside a transaction, since workers see work only after the commit.")
