"""Operations on one task."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from orchestrator.definitions import payloads, registry
from orchestrator.definitions.definition import remote_name
from orchestrator.definitions.limits import storable
from orchestrator.definitions.options import Options
from orchestrator.engine import changes, endings, wakeups
from orchestrator.engine.endings import LONGEST_ERROR
from orchestrator.engine.enqueue import rejoin
from orchestrator.engine.exchange import exchange
from orchestrator.engine.keys import key_to_retake
from orchestrator.errors import InvalidState
from orchestrator.line import gate
from orchestrator.models import Reason, State, Task, Ticket
from orchestrator.models.base import Clock, from_now
from orchestrator.operations.record import By, NothingToDo, operation, require
from orchestrator.store import database, sealing

OPEN = (State.SCHEDULED, State.WAITING, State.RUNNING)
CHANGEABLE = ("timeout", "heartbeat_timeout", "total_timeout", "retries", "run_after")


def cancel(id: UUID, by: By) -> str | None:
    with operation(Task, id, "cancel", by) as task:
        if task.wish == State.CANCELED:
            raise NothingToDo(f"{task} is being canceled already.")
        require(task, "cancel", *OPEN)
        exchange([endings.imposed(id, State.CANCELED)])
        is_far_away = task.fence and remote_name(task.runs_on)
        return "keeps its resources until its remote worker reports or its time runs out" if is_far_away else None


def complete(id: UUID, by: By, result: Any = None) -> None:
    with operation(Task, id, "complete", by) as task:
        require(task, "complete", *OPEN)
        definition = registry.known(task.name)
        text = definition.signature.encode_result(result) if definition else payloads.dump("The result", result)
        exchange([endings.imposed(id, State.COMPLETED, result=sealing.seal_payload(text))])


def fail(id: UUID, by: By) -> None:
    with operation(Task, id, "fail", by) as task:
        require(task, "fail", *OPEN)
        error = storable(str(by.reason), LONGEST_ERROR) or "Failed by an operator."
        exchange([endings.imposed(id, State.FAILED, error=error, error_type="Failed", error_reason=Reason.OPERATOR)])


def retry(id: UUID, by: By) -> None:
    """It joins the line at the back, with all its retries again."""
    with operation(Task, id, "retry", by) as task:
        require(task, "retry", State.FAILED, State.CANCELED)
        if task.parent_id:
            raise InvalidState(f"{task} was a step, and its process has its outcome. Retry or reset {task.parent_id}.")
        cleared = dict.fromkeys(
            ("finished_at", "error", "error_type", "error_reason", "started_at", "deadline", "expires_at")
        )
        if (definition := registry.known(task.name)) and definition.options.remote != bool(remote_name(task.runs_on)):
            timeouts = {name: getattr(definition.with_defaults(), name) for name in ("timeout", "heartbeat_timeout")}
            task.write(runs_on=definition.runs_on, **timeouts)
        task.write(
            state=State.SCHEDULED, due_at=Clock(), failures=0, crashes=0, key_digest=key_to_retake(task), **cleared
        )
        rejoin([task])


def check_changes(options: Mapping[str, Any]) -> dict[str, Any]:
    if not options:
        raise TypeError(f"Name something to change: {', '.join(CHANGEABLE)}.")
    checked = Options().plus(options, CHANGEABLE)
    return {name: getattr(checked, name) for name in options}


def change(id: UUID, by: By, **options: Any) -> str | None:
    values = check_changes(options)
    with operation(Task, id, "change", by, ", ".join(f"{name}={value}" for name, value in values.items())) as task:
        require(task, "change", *OPEN, *[State.STOPPING] * bool(remote_name(task.runs_on)))
        run_after = values.pop("run_after", None)
        changes.change_options(task, values)
        if run_after is not None:
            _reschedule(task, run_after)
        return changes.TIMES_OUT if changes.times_out_at_once(task, values) else None


def _reschedule(task: Task, run_after: float | datetime) -> None:
    require(task, "change the start of", State.SCHEDULED, State.WAITING)
    delay = (run_after - database.now()).total_seconds() if isinstance(run_after, datetime) else run_after
    if task.expires_after is not None:
        task.write(expires_at=from_now(max(delay, 0) + task.expires_after))
    ticket = task.ticket
    if task.debounce:
        task.write(due_at=from_now(delay), debounce_until=from_now(delay))
        database.after_commit(lambda: wakeups.sweep_in(wakeups.DEBOUNCED_CALLS, delay))
    elif ticket and Ticket.objects.filter(number=ticket, holding=True).update(ready_at=from_now(delay), synced=False):
        database.after_commit(lambda: gate.put_back(ticket, holding=True, delay=delay))
    elif delay > 0:
        exchange([endings.imposed(task.id, State.SCHEDULED, delay=delay)])
    elif not ticket:
        rejoin([task])
