"""Retry and reset: both take back the end of a history. The caller has locked the process."""

from collections.abc import Collection

from django.db.models import F, Q, QuerySet

from orchestrator.engine.keys import key_to_retake
from orchestrator.errors import InvalidState
from orchestrator.models import Intent, Message, Process, State, Step, Task
from orchestrator.processes.control import grants, stopping
from orchestrator.processes.control.inbox import bytes_of
from orchestrator.processes.replay.records import WORK, Kind


def retry(process: Process) -> None:
    _require_own(process)
    _require_no_clean_up(process, process)
    run_again(process)


def run_again(process: Process) -> None:
    since = _since(process)
    _reopen(process)
    # A child has completed steps of its own to keep, so it is retried in turn, once its holds are there.
    children = _failed_children(process)
    positions = list(children.values_list("position", flat=True))
    Message.objects.filter(process=process, step__in=children.values("id")).delete()
    children.update(state="open", ended_at=None, stopping=False, deferred=True, excused=True)
    _rewind(process, since, Q(trouble__gte=since), (State.FAILED, State.CANCELED), positions)


def begin_reset(process: Process, step: Step) -> None:
    if process.is_final:
        _require_own(process)
        _reopen(process)
    elif process.key and not process.key_digest:  # it was stopping, and gave its key up
        process.write(key_digest=key_to_retake(process))
    stopping.nudge(
        process,
        state=State.STOPPING,
        intent=Intent.RESET,
        reset_to=step.number,
        stays_paused=process.state == State.PAUSED,
    )


def finish_reset(process: Process) -> None:
    target = Step.objects.get(process=process, number=process.reset_to or 0)
    # Not by number: a step that was run again has a new one.
    later = Q(position__gt=target.position) | Q(position=target.position, turn__gte=target.turn) & ~Q(kind=Kind.CHANGED)
    _rewind(process, target.position + 1, later, (State.CANCELED,))


def _since(process: Process) -> int:
    return process.failed_at or process.position + 1


def _require_own(process: Process) -> None:
    if process.parent_id:
        raise InvalidState(f"{process} was a step, and its outcome has been given to {process.parent_id}. Use that.")


def _require_no_clean_up(asked: Process, process: Process) -> None:
    if clean_up := Step.objects.filter(process=process, kind__in=WORK, trouble__gte=_since(process)).first():
        raise InvalidState(
            f"Cannot retry {asked}: the clean-up step {clean_up.name} has run since, so completed steps may have "
            "been undone. Use reset to go back to a step from which it is safe to run again."
        )
    for child in Process.objects.filter(id__in=_failed_children(process).values("id")):
        _require_no_clean_up(asked, child)


def _failed_children(process: Process) -> QuerySet[Step]:
    stands = Message.objects.filter(process=process, position__lt=_since(process), step__isnull=False).values("step")
    ended = Process.objects.filter(parent=process, state__in=(State.FAILED, State.CANCELED)).values("id")
    ids = Step.objects.filter(process=process, id__in=ended).exclude(id__in=stands).values_list("id", flat=True)
    return Step.objects.filter(id__in=list(ids))


def _reopen(process: Process) -> None:
    cleared = dict.fromkeys(
        (
            "finished_at",
            "result",
            "error",
            "error_type",
            "error_reason",
            "traceback",
            "deadline",
            "expires_at",
            "debounce",
        )
    )
    process.write(state=State.RUNNING, key_digest=key_to_retake(process), paused_above=False, **cleared)


def _rewind(process: Process, since: int, forget: Q, repeat: Collection[str], also_at: Collection[int] = ()) -> None:
    """Undo the deliveries from `since` on. Outcomes of the steps that are kept go back to the inbox."""
    steps, messages = Step.objects.filter(process=process), Message.objects.filter(process=process)
    undone = messages.filter(Q(position__gte=since) | Q(state="new"))
    stands = messages.filter(position__lt=since, step__isnull=False).values("step")
    forgotten = list(steps.filter(forget | (Q(state__in=repeat) & ~Q(id__in=stands))).values_list("id", "position"))
    ids = [id for id, _ in forgotten]

    undone_bytes = bytes_of(messages.filter(position__gte=since, kind="outcome"))
    grants.release(steps.filter(id__in=ids))
    for model in (Task, Process):  # or running the step again would only find the old outcome by its key
        model.objects.filter(id__in=ids, key_digest__isnull=False).update(key_digest=None, version=F("version") + 1)
    reopened = steps.filter(id__in=undone.values("step")).exclude(id__in=stands)
    reopened.exclude(kind=Kind.HOLD).update(state="open", ended_at=None, stopping=False)
    # A replay may now wait at a forgotten step, short of those that come after it.
    steps.filter(position__gte=min([since, *(position for _, position in forgotten)])).update(excused=True)

    undone.filter(kind="signal").update(step=None)
    messages.filter(step__in=ids, kind="signal").update(step=None, state="new", position=None)
    messages.filter(step__in=ids).delete()
    undone.filter(Q(kind__in=("start", "cancel")) | Q(step__kind__in=(Kind.UNTIL, Kind.CONTEXT))).delete()
    undone.update(state="new", position=None)
    steps.filter(id__in=ids).delete()
    canceled = messages.filter(kind="cancel").values_list("name", flat=True).first()
    stopping.nudge(
        process,
        state=State.STOPPING if canceled else State.PAUSED if process.stays_paused else State.RUNNING,
        stays_paused=False,
        history_bytes=F("history_bytes") - undone_bytes,
        intent=canceled,
        error=None,
        progress=None,
        reset_to=None,
        failed_at=None,
        position=min(process.position, since - 1),
        generation=process.generation + 1,
        reopened=sorted({*process.reopened, *also_at, *(position for _, position in forgotten)}),
    )
