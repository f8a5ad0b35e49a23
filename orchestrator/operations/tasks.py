"""Operations on one task."""

from uuid import UUID

from orchestrator.errors import InvalidState
from orchestrator.execution import transitions
from orchestrator.execution.moves import Move
from orchestrator.models import State, Task
from orchestrator.operations.record import operation


def cancel(id: UUID, *, reason: str = "", actor: str | None = None) -> None:
    with operation(Task, id, "cancel", reason, actor) as task:
        # A second cancel of a task that is stopping does nothing.
        if not transitions.end_task(task, Move(State.CANCELED)) and task.wish != State.CANCELED:
            raise InvalidState(f"Cannot cancel {task}: it is {task.state}.")
