"""Asking processes and their steps to stop. The caller has a transaction, and has locked the process."""

from collections.abc import Collection
from uuid import UUID

from orchestrator import database
from orchestrator.execution import transitions, wakeups
from orchestrator.execution.moves import Move
from orchestrator.models import Message, Process, State, Step, Task, Wish
from orchestrator.models.base import Clock
from orchestrator.processes import conclusion
from orchestrator.processes.records import WORK


def nudge(process: Process, **changes: object) -> None:
    """Change a process and have it decided. Being due is what keeps that wake-up safe from a loss of Redis."""
    process.write(**changes, due_at=Clock())
    database.after_commit(lambda: wakeups.wake_processes({process.id: 0}))


def request_stop(process: Process, wish: Wish) -> None:
    """A cancel or a timeout is a message to the process's code. A termination goes round it."""
    if process.is_final or process.wish == Wish.TERMINATE:
        return
    if process.position == 0 and not process.step_count:  # none of its code has taken effect
        conclusion.conclude(process.id, conclusion.unstarted(process, wish))
    elif wish == Wish.TERMINATE or process.wish == Wish.RESET:
        nudge(process, state=State.STOPPING, wish=Wish.TERMINATE, deadline=None)
    elif process.wish is None:
        Message.objects.create(process=process, kind="cancel", name=wish)
        nudge(process, state=State.STOPPING, wish=wish, deadline=None)


def stop_steps(process_id: UUID, step_ids: Collection[UUID], wish: Wish = Wish.CANCEL) -> None:
    steps = Step.objects.filter(id__in=step_ids, state="open", kind__in=WORK)
    targets = {id: None if parked else target for id, target, parked in steps.values_list("id", "target_id", "parked")}
    steps.update(stopping=True)
    own = [id for id, target in targets.items() if id == target]
    for task in Task.objects.filter(id__in=own, finished_at=None).select_for_update(no_key=True).order_by("-id"):
        transitions.end_task(task, Move(State.CANCELED))
    for child in Process.objects.filter(id__in=own, finished_at=None).select_for_update(no_key=True).order_by("id"):
        request_stop(child, wish)
    # Work that a step only shares by its key is somebody else's, and goes on. A parked step has none yet.
    shared = [
        Message(process_id=process_id, kind="outcome", step_id=id, name=str(target or id), outcome=State.CANCELED)
        for id, target in targets.items()
        if id != target
    ]
    if Message.objects.bulk_create(shared):
        database.after_commit(lambda: wakeups.wake_processes({process_id: 0}))
