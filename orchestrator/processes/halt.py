"""Terminates or resets a process. Both stop its steps without running any of its code."""

from uuid import UUID

from orchestrator import database
from orchestrator.models import Message, Process, State, Step, Wish
from orchestrator.models.base import Clock
from orchestrator.processes import conclusion, rewind, stopping
from orchestrator.processes.records import WORK


def proceed(id: UUID) -> None:
    """Called again for each step that ends, until none is left."""
    with database.own_transaction():
        process = Process.objects.select_for_update(no_key=True).get(id=id)
        if process.wish not in (Wish.TERMINATE, Wish.RESET):
            return
        open_steps = Step.objects.filter(process=id, state="open")
        work = open_steps.filter(kind__in=WORK)
        # A child that is cleaning up after a cancel must be terminated too, so the first pass asks them all.
        if process.due_at:
            how = Wish.TERMINATE if process.wish == Wish.TERMINATE else Wish.CANCEL
            stopping.stop_steps(id, list(work.values_list("id", flat=True)), how)
            process.write(due_at=None)
        inbox = Message.objects.filter(process=id)
        inbox.filter(seen=False).update(seen=True)
        outcomes = inbox.filter(state="new", kind="outcome")
        for state in (State.COMPLETED, State.FAILED, State.CANCELED):
            work.filter(id__in=outcomes.filter(outcome=state).values("step")).update(state=state, ended_at=Clock())
        if work.exists():
            return
        if process.wish == Wish.RESET:
            rewind.finish_reset(process)
        else:
            conclusion.conclude(id, conclusion.unstarted(process, Wish.TERMINATE))
