"""Retry and reset: both take back the end of a history. The caller has locked the process."""

from collections.abc import Collection

from django.db.models import F, Q

from orchestrator.errors import InvalidState
from orchestrator.execution.storing import key_to_retake
from orchestrator.models import Message, Process, State, Step, Task, Wish
from orchestrator.processes import grants, stopping
from orchestrator.processes.records import WORK, Kind


def retry(process: Process) -> None:
    since = process.failed_at or process.position + 1
    clean_up = Step.objects.filter(process=process, kind__in=WORK, trouble__gte=since).order_by("number").first()
    if clean_up:
        raise InvalidState(
            f"Cannot retry {process}: the clean-up step {clean_up.name} has run since, so completed steps may have "
            "been undone. Use reset to go back to a step from which it is safe to run again."
        )
    reopen(process)
    _rewind(process, since, Q(trouble__gte=since), (State.FAILED, State.CANCELED))


def begin_reset(process: Process, step: Step) -> None:
    reopen(process)
    stopping.nudge(process, state=State.STOPPING, wish=Wish.RESET, reset_to=step.number)


def finish_reset(process: Process) -> None:
    target = Step.objects.get(process=process, number=process.reset_to or 0)
    # A marker that a later replay recorded belongs where the code has it.
    later = Q(number__gte=target.number) & ~Q(kind=Kind.CHANGED, position__lt=target.position)
    _rewind(process, target.position + 1, later, (State.CANCELED,))


def reopen(process: Process) -> None:
    if process.is_final:
        if process.parent_id:
            raise InvalidState(
                f"{process} was a step, and its outcome has been given to {process.parent_id}. Use that."
            )
        cleared = dict.fromkeys(
            ("finished_at", "result", "error", "error_type", "error_reason", "traceback", "deadline")
        )
        process.write(state=State.RUNNING, key_digest=key_to_retake(process), **cleared)


def _rewind(process: Process, since: int, forget: Q, run_again: Collection[str]) -> None:
    """Undo the deliveries from `since` on. Outcomes of the steps that are kept go back to the inbox."""
    steps, messages = Step.objects.filter(process=process), Message.objects.filter(process=process)
    undone = messages.filter(Q(position__gte=since) | Q(state="new"))
    stands = messages.filter(position__lt=since, step__isnull=False).values("step")
    forgotten = list(steps.filter(forget | (Q(state__in=run_again) & ~Q(id__in=stands))).values_list("id", "position"))
    ids = [id for id, _ in forgotten]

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
        state=State.STOPPING if canceled else State.RUNNING,
        wish=canceled,
        error=None,
        reset_to=None,
        failed_at=None,
        position=min(process.position, since - 1),
        generation=process.generation + 1,
        reopened=sorted({*process.reopened, *(position for _, position in forgotten)}),
    )
