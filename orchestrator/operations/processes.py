"""Operations on one process."""

from datetime import datetime
from typing import Any
from uuid import UUID

from orchestrator.definitions import payloads
from orchestrator.definitions.durations import Duration
from orchestrator.definitions.limits import check_stored_name
from orchestrator.engine import news, wakeups
from orchestrator.errors import InvalidState, Rejected
from orchestrator.models import Intent, Message, Process, State, Step
from orchestrator.operations import timers
from orchestrator.operations.record import By, NothingToDo, operation, record, require
from orchestrator.operations.steps import find_step
from orchestrator.processes.control import halt, inbox, pausing, rewind, stopping
from orchestrator.store import database, sealing

UNFINISHED = (State.SCHEDULED, State.RUNNING, State.PAUSED, State.STALLED, State.STOPPING)


def cancel(id: UUID, by: By) -> None:
    with operation(Process, id, "cancel", by) as process:
        has_begun = process.position or process.step_count
        if process.state == State.STALLED and has_begun and (process.intent or not process.can_clean_up):
            problem = "stalls while it stops" if process.intent else "has code that cannot replay its history"
            raise InvalidState(
                f"Cannot cancel {process}: it {problem}, so it cannot clean up. Deploy a fix, or use terminate."
            )
        if process.state == State.CANCELED or process.intent in (Intent.CANCEL, Intent.TERMINATE):
            raise NothingToDo(f"{process} has been canceled already.")
        require(process, "cancel", *UNFINISHED)
        stopping.request_stop(process, Intent.CANCEL)


def terminate(id: UUID, by: By) -> None:
    with operation(Process, id, "terminate", by) as process:
        require(process, "terminate", *UNFINISHED)
        stopping.request_stop(process, Intent.TERMINATE)
        halt.proceed(id)


def pause(id: UUID, by: By) -> None:
    with operation(Process, id, "pause", by) as process:
        require(process, "pause", State.SCHEDULED, State.RUNNING, *[State.STALLED] * (not process.intent))
        process.write(state=State.PAUSED)
        pausing.spread(process)


def resume(id: UUID, by: By, accept: bool = False) -> None:
    with operation(Process, id, "resume", by, "accepting the changed code" if accept else "") as process:
        if process.paused_above and process.state == State.RUNNING:
            raise InvalidState(f"{process} is held back by the pause of a process above it. Resume that one.")
        require(process, "resume", State.PAUSED, State.STALLED)
        if process.started_at is None and process.due_at and (delay := _seconds_until(process.due_at)) > 0:
            process.write(state=State.SCHEDULED)
            database.after_commit(lambda: wakeups.wake_processes({id: delay}))
        else:
            state = State.STOPPING if process.intent else State.RUNNING
            stopping.nudge(process, state=state, accepting=accept, generation=process.generation + accept)
            pausing.spread(process)


def retry(id: UUID, by: By) -> None:
    with operation(Process, id, "retry", by) as process:
        require(process, "retry", State.FAILED, State.CANCELED)
        rewind.retry(process)


def reset(id: UUID, by: By, step: str) -> None:
    with operation(Process, id, "reset", by, f"to {step}") as process:
        if process.intent in (Intent.TERMINATE, Intent.RESET):
            raise InvalidState(f"Cannot reset {process} while it is stopping for a {process.intent}.")
        rewind.begin_reset(process, find_step(process, step))
        halt.proceed(id)


def refresh(id: UUID, by: By) -> None:
    with operation(Process, id, "refresh", by) as process:
        require(process, "refresh", State.RUNNING, State.PAUSED, State.STALLED)
        if process.position:
            state = (
                process.state if process.state != State.STALLED else State.STOPPING if process.intent else State.RUNNING
            )
            stopping.nudge(process, state=state, refreshing=True, generation=process.generation + 1)


def move_timer(id: UUID, by: By, timer: str, at: datetime | None = None, after_start: Duration | None = None) -> None:
    (effect,) = timers.move_timers([id], by, timer, at, after_start)
    if not effect.applied:
        running = Step.objects.filter(process=id, state="open", due_at__isnull=False).values_list("name", flat=True)
        raise InvalidState(f"{effect.note} It has: {', '.join(sorted(set(running[:20]))) or 'none'}.")


def signal(id: UUID, by: By, name: str, payload: Any = None, key: str | None = None) -> bool:
    """False for a repeated key."""
    with database.explained(), database.atomic():
        if is_new := inbox.send(id, "signal", name, payload, key)[1]:
            record(id, "signal", by, name)
    return is_new


def withdraw(id: UUID, by: By, name: str) -> None:
    with operation(Process, id, "withdraw", by, check_stored_name("The name of a signal", name)) as process:
        unread = Message.objects.filter(process=id, kind="signal", state="new", name=name)
        size = inbox.bytes_of(unread)
        # Without its key, so that the sender can send the right payload under the same one.
        if not unread.update(state="dropped", seen=True, payload=None, key=None, error="It was withdrawn."):
            remedy = " To take back one that it has read: pause, reset to its wait, withdraw and resume."
            raise NothingToDo(f"{process} has no unread signal {name!r}.{remedy * (process.state == State.STALLED)}")
        # The version moves, so a decision that has read one of them commits nothing.
        process.write(history_bytes=process.history_bytes - size)
        if process.state == State.STALLED:
            stopping.nudge(process, state=State.STOPPING if process.intent else State.RUNNING)


def send_update(id: UUID, by: By, name: str, payload: Any, key: str | None) -> int:
    with database.explained(), database.atomic():
        message, is_new = inbox.send(id, "update", name, payload, key)
        if is_new:
            record(id, "update", by, name)
    return message


def answer_to(message: int) -> tuple[Any] | None:
    """The handler's reply, once there is one. Raises Rejected."""
    reply, error = Message.objects.filter(id=message).values_list("reply", "error").first() or (None, None)
    if reply is None and error is not None:
        raise Rejected(error)
    return None if reply is None else (payloads.untyped(sealing.unseal(reply)),)


def update(id: UUID, by: By, name: str, payload: Any, key: str | None, timeout: float | None) -> Any:
    return await_answer(id, send_update(id, by, name, payload, key), name, timeout)


def await_answer(id: UUID, message: int, name: str, timeout: float | None) -> Any:
    if answer := news.wait_for(id, lambda: answer_to(message), timeout):
        return answer[0]
    state = Process.objects.filter(id=id).values_list("state", flat=True).first()
    raise TimeoutError(
        f"The update {name!r} got no answer in {timeout:g} s; the process is {state}. It may still apply."
    )


def _seconds_until(moment: datetime) -> float:
    return float((moment - database.now()).total_seconds())
