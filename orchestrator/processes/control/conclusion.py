"""How a process ends, or begins again."""

from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.db.models import F, Q

from orchestrator.definitions.definition import Definition
from orchestrator.definitions.signature import Input
from orchestrator.engine import endings, news, wakeups
from orchestrator.engine.endings import cause_of
from orchestrator.errors import Cancellation, Failed, TimedOut
from orchestrator.models import Intent, Message, Process, Reason, State, Step
from orchestrator.models.base import Clock
from orchestrator.processes.control import grants
from orchestrator.processes.control.inbox import bytes_of
from orchestrator.processes.replay.branches import Restart
from orchestrator.processes.replay.replay import Replay
from orchestrator.store import database, sealing, sql

TIMED_OUT = "Timed out: its total_timeout ran out."
REPLIES_KEPT = timedelta(minutes=1)


@dataclass(slots=True)
class Conclusion:
    state: str
    result: str | None = None
    error: str | None = None
    error_type: str | None = None
    error_reason: str | None = None
    traceback: str | None = None
    failed_at: int | None = None
    """The position of the message that a retry must undo."""
    restart_with: Input | None = None


def of(replay: Replay, definition: Definition, intent: str | None) -> Conclusion:
    assert replay.root
    exception, cancel = replay.root.exception, replay.cancel
    if isinstance(exception, Exception):
        return _failure(replay, exception)
    if cancel and cancel.position <= (replay.ended_at or 0):
        return _stopped(Intent(cancel.name), cancel.position)
    if isinstance(exception, Restart):
        return (
            _stopped(Intent(intent), replay.ended_at)
            if intent
            else Conclusion(State.RUNNING, restart_with=exception.arguments)
        )
    if isinstance(exception, Cancellation):
        return _stopped(Intent.CANCEL, replay.ended_at)
    try:
        return Conclusion(State.COMPLETED, definition.signature.encode_result(replay.root.value))
    except (TypeError, ValueError) as error:
        return _failure(replay, error)


def unstarted(process: Process, intent: Intent) -> Conclusion:
    return _stopped(intent, process.position + 1)


def conclude(id: UUID, end: Conclusion) -> None:
    """In the caller's transaction, once every step has ended."""
    process = Process.objects.only("version", "name", "key_scope", "key_digest", "parent", "key", "debounce_key").get(
        id=id
    )
    grants.release(Step.objects.filter(process=id))
    if end.restart_with:
        _restart(process, end.restart_with)
        return
    process.write(
        **{
            name: getattr(end, name)
            for name in ("state", "error", "error_type", "error_reason", "traceback", "failed_at")
        },
        result=sealing.seal_payload(end.result),
        error_cause=cause_of(end.error),
        finished_at=Clock(),
        due_at=None,
        intent=None,
        accepting=False,
        refreshing=False,
        stays_paused=False,
        key_digest=None if process.key_scope == "unfinished" else process.key_digest,
    )
    close_inbox(id)
    Step.objects.filter(process=id, state="open").update(state=State.CANCELED, ended_at=Clock())
    told = []
    if process.parent_id or process.key or process.debounce_key:
        told = sql.call("report", id)
    database.after_commit(lambda: news.announce(id))
    database.after_commit(lambda: wakeups.wake_processes({UUID(each): 0 for each in told}))


def close_inbox(id: UUID) -> None:
    """Outcomes and signals stay, for a retry or a reset."""
    inbox = Message.objects.filter(process=id)
    inbox.filter(state="new", kind="update").update(state="dropped", seen=True, error="The process has ended.")
    inbox.filter(seen=False).exclude(kind="update").update(seen=True)


def _restart(process: Process, arguments: Input) -> None:
    messages = Message.objects.filter(process=process.id)
    sent = sql.call("messages_sent", process.id)
    unread = Q(state="new", kind__in=("signal", "update"))
    # A key must stay known, a caller may not have read its reply yet, and the last one carries the count.
    remembered = Q(key__isnull=False) | Q(ordinal=sent) | Q(kind="update", delivered_at__gt=Clock() - REPLIES_KEPT)
    messages.exclude(unread).filter(remembered).exclude(state="dropped").update(
        state="dropped", position=None, step=None, payload=None
    )
    messages.exclude(unread).exclude(remembered).delete()
    Step.objects.filter(process=process.id).delete()
    forgotten = sent - messages.filter(unread).count()
    process.write(
        arguments=sealing.seal_payload(arguments.text),
        by_position=arguments.by_position,
        generation=F("generation") + 1,
        position=0,
        step_count=0,
        messages_forgotten=forgotten,
        history_bytes=bytes_of(messages.filter(unread)) - sql.call("bytes_sent", process.id),
        progress=None,
        due_at=Clock(),
    )


def _stopped(intent: Intent, position: int | None) -> Conclusion:
    if intent == Intent.TIMEOUT:
        return Conclusion(State.FAILED, None, TIMED_OUT, "TimedOut", Reason.TIMEOUT, failed_at=position)
    return Conclusion(State.CANCELED, failed_at=position)


def _failure(replay: Replay, exception: BaseException) -> Conclusion:
    causes: list[BaseException] = [exception]
    for cause in causes:
        members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        causes += [each for each in (cause.__cause__, cause.__context__, *members) if each and each not in causes]
    positions = [replay.failures[cause] for cause in causes if cause in replay.failures]
    if not positions and replay.root:  # it gave up with an error of its own, presumably over the last failures
        positions = [replay.failures[cause] for cause in replay.root.last_failures if cause in replay.failures]
    positions += [replay.cancel.position] if replay.cancel else []
    whole, exception = exception, next(endings.leaves(exception))
    error, kind = endings.describe(exception), endings.type_of(exception)
    reason: str = Reason.TIMEOUT if isinstance(exception, TimedOut) else Reason.ERROR
    if isinstance(exception, Failed):
        error, kind, reason = error.removeprefix("Failed: "), exception.type or kind, exception.reason
    failed_at = min(positions, default=replay.ended_at)
    return Conclusion(State.FAILED, None, error, kind, reason, endings.traceback_of(whole), failed_at)
