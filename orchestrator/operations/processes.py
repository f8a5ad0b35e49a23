"""Operations on one process."""

import json
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Min, Q, QuerySet

from orchestrator import database
from orchestrator.definitions.durations import Duration, seconds, seconds_or_moment
from orchestrator.errors import InvalidState, Rejected
from orchestrator.execution import wakeups
from orchestrator.models import FINAL, Message, Process, State, Step, Wish
from orchestrator.operations.record import By, operation, record, require
from orchestrator.processes import halt, inbox, rewind, stopping
from orchestrator.processes.records import WORK, Kind

UNFINISHED = (State.SCHEDULED, State.RUNNING, State.PAUSED, State.STALLED, State.STOPPING)
CURRENT = "."
"""As the step of a reset: the one that the process is at, or that it failed at."""


def cancel(id: UUID, by: By) -> None:
    with operation(Process, id, "cancel", by) as process:
        require(process, "cancel", *UNFINISHED)
        stopping.request_stop(process, Wish.CANCEL)


def terminate(id: UUID, by: By) -> None:
    with operation(Process, id, "terminate", by) as process:
        require(process, "terminate", *UNFINISHED)
        stopping.request_stop(process, Wish.TERMINATE)
        halt.proceed(id)


def pause(id: UUID, by: By) -> None:
    with operation(Process, id, "pause", by) as process:
        require(process, "pause", State.SCHEDULED, State.RUNNING)
        process.write(state=State.PAUSED)


def resume(id: UUID, by: By, accept: bool = False) -> None:
    with operation(Process, id, "resume", by, "accepting the changed code" if accept else "") as process:
        require(process, "resume", State.PAUSED, State.STALLED)
        if process.started_at is None and process.due_at and (delay := _seconds_until(process.due_at)) > 0:
            process.write(state=State.SCHEDULED)
            database.after_commit(lambda: wakeups.wake_processes({id: delay}))
        else:
            state = State.STOPPING if process.wish else State.RUNNING
            stopping.nudge(process, state=state, accepting=accept, generation=process.generation + accept)


def retry(id: UUID, by: By) -> None:
    with operation(Process, id, "retry", by) as process:
        require(process, "retry", State.FAILED, State.CANCELED)
        rewind.retry(process)


def reset(id: UUID, by: By, step: str) -> None:
    with operation(Process, id, "reset", by, f"to {step}") as process:
        if process.wish in (Wish.TERMINATE, Wish.RESET):
            raise InvalidState(f"Cannot reset {process} while it is stopping for a {process.wish}.")
        target = _current_step(process) if step == CURRENT else _named_step(process, step)
        rewind.begin_reset(process, target)
        halt.proceed(id)


def refresh(id: UUID, by: By) -> None:
    with operation(Process, id, "refresh", by) as process:
        require(process, "refresh", State.RUNNING, State.PAUSED, State.STALLED)
        if process.position:
            state = (
                process.state if process.state != State.STALLED else State.STOPPING if process.wish else State.RUNNING
            )
            stopping.nudge(process, state=state, refreshing=True, generation=process.generation + 1)


def move_timer(id: UUID, by: By, name: str, at: datetime | None = None, after_start: Duration | None = None) -> bool:
    """True if it is due at once."""
    when = check_move(at, after_start)
    details = f"{name} to {when.isoformat() if isinstance(when, datetime) else f'{when} after its start'}"
    with operation(Process, id, "move timer", by, details) as process:
        require(process, "move a timer of", *UNFINISHED)
        timers = Step.objects.filter(process=id, state="open", due_at__isnull=False)
        base, occurrence = _split(name)
        chosen = timers.filter(name=name) or (
            timers.filter(id=_occurrence(process, base, occurrence).id) if occurrence else []
        )
        if not chosen:
            running = ", ".join(sorted(set(timers.values_list("name", flat=True)[:20]))) or "none"
            raise InvalidState(f"{process} has no running timer {name!r}. It has: {running}.")
        for timer in chosen:
            due_at = when if isinstance(when, datetime) else timer.started_at + when
            timers.filter(id=timer.id).update(due_at=due_at, moved=True)
        earliest = timers.aggregate(due=Min("due_at"))["due"]
        delay = _seconds_until(earliest)
        # The version moves, so a decision that read the old deadline cannot fire it. One that is due stays due.
        is_due = process.due_at and _seconds_until(process.due_at) <= 0
        process.write(due_at=process.due_at if is_due else earliest)
        database.after_commit(lambda: wakeups.wake_processes({id: max(delay, 0)}))
        return delay <= 0


def check_move(at: datetime | None, after_start: Duration | None) -> datetime | timedelta:
    if (at is None) == (after_start is None):
        raise TypeError("Give either `at` or `after_start`.")
    if at is None:
        return timedelta(seconds=seconds("`after_start`", after_start))
    moment = seconds_or_moment("`at`", at)
    if not isinstance(moment, datetime):
        raise TypeError("`at` must be a datetime. For a duration, use `after_start`.")
    return moment


def signal(id: UUID, by: By, name: str, payload: Any = None, key: str | None = None) -> None:
    with database.explained(), database.atomic():
        if inbox.send(id, "signal", name, payload, key)[1]:
            record(id, "signal", by, name)


def update(id: UUID, by: By, name: str, payload: Any, key: str | None, timeout: float | None) -> Any:
    with database.explained(), database.atomic():
        message, is_new = inbox.send(id, "update", name, payload, key)
        if is_new:
            record(id, "update", by, name)
    answered = Message.objects.filter(Q(reply__isnull=False) | Q(error__isnull=False), id=message)
    answer = wakeups.wait_for(id, answered.values_list("reply", "error").first, timeout)
    if answer is None:
        raise TimeoutError(f"The update {name!r} got no answer in {timeout:g} s. It may still apply.")
    if answer[0] is None:
        raise Rejected(answer[1])
    return json.loads(answer[0])


def named(steps: QuerySet[Step], name: str) -> QuerySet[Step]:
    """A task's step answers to the task's name, or to the last part of that."""
    return steps.filter(Q(name=name) | Q(kind__in=WORK, name__endswith=f".{name}"))


def _named_step(process: Process, name: str) -> Step:
    base, occurrence = _split(name)
    if occurrence is None or named(_steps(process), name).exists():
        base, occurrence = name, None
    return _occurrence(process, base, occurrence)


def _occurrence(process: Process, name: str, occurrence: int | None) -> Step:
    found = named(_steps(process), name)
    count = found.count()
    if count == 0:
        known = ", ".join(dict.fromkeys(_steps(process).values_list("name", flat=True)[:50])) or "none"
        raise InvalidState(f"{process} has no step {name!r}. It has: {known}.")
    if occurrence is not None and not 1 <= occurrence <= count:
        raise InvalidState(f"{process} has reached {name} {count} times, so choose from {name}#1 to {name}#{count}.")
    return found[(occurrence or 1) - 1]


def _current_step(process: Process) -> Step:
    steps = _steps(process)
    if process.state in FINAL:
        since = Message.objects.filter(process=process, position__gte=process.failed_at or process.position + 1)
        steps = steps.filter(id__in=since.exclude(outcome=State.COMPLETED).values("step"))
    else:
        steps = steps.filter(state="open")
    if (step := steps.first()) is None:
        raise InvalidState(f"{process} is at no step. Name the one to go back to.")
    return step


def _steps(process: Process) -> QuerySet[Step]:
    return Step.objects.filter(process=process).exclude(kind=Kind.CHANGED).order_by("number")


def _split(name: str) -> tuple[str, int | None]:
    base, _, number = name.rpartition("#")
    return (base, int(number)) if base and number.isdecimal() else (name, None)


def _seconds_until(moment: datetime) -> float:
    return float((moment - database.call("now")).total_seconds())
