"""The operations on a process whose effect shows only at its next decision. Each also says what that will bring.

They rehearse the decision under this program's code, in the operation's transaction, and keep nothing of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from django.db import transaction

from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.definitions.definition import ProcessDefinition
from orchestrator.engine import changes
from orchestrator.errors import Unreadable
from orchestrator.models import Intent, Process, Step, Task
from orchestrator.operations import processes, timers
from orchestrator.operations.record import By, Effect
from orchestrator.processes.control import rewind, stalls
from orchestrator.processes.control.refresh import differences
from orchestrator.processes.decide import history
from orchestrator.processes.decide.commit import explain
from orchestrator.processes.decide.deliveries import Findings
from orchestrator.processes.decide.history import Snapshot
from orchestrator.processes.decide.rehearsal import Rehearsal
from orchestrator.processes.replay.records import Kind
from orchestrator.store import database

# Such code could hang or kill this program too, or went wrong only at the commit.
NOT_REHEARSED = stalls.DIED, stalls.OVERRAN, stalls.UNSTORABLE
UNTRIED = "will stall again unless its code has been mended, which cannot be tried here: {}"


def resume(id: UUID, by: By, accept: bool = False) -> str | None:
    with database.explained(), database.atomic():
        processes.resume(id, by, accept)
        if (error := _error_of(id)) and not (findings := _rehearse(id)):
            return UNTRIED.format(error)
        return f"will stall again: {explain(findings.bug)}" if error and findings and findings.bug else None


def reset(id: UUID, by: By, step: str) -> str | None:
    with database.explained(), database.atomic():
        error = _error_of(id)
        before = _rehearse(id) if error else None
        processes.reset(id, by, step)
        if error and not before:
            return UNTRIED.format(error)
        with _undone():
            if (process := Process.objects.get(id=id)).intent == Intent.RESET:  # its running steps have yet to stop
                Step.objects.filter(process=id, state="open").update(state="canceled")
                rewind.finish_reset(process)
            after = _rehearse(id)
    if after and after.bug:
        return f"will stall{' again' * bool(error)}: {explain(after.bug)}"
    if before and before.bug and before.replayed:
        return f"will stall again, unless the steps that run again give other results: {explain(before.bug)}"
    return None


def refresh(id: UUID, by: By) -> Effect:
    """It is asked for in any case, since the deployed code may differ from this program's."""
    with database.explained(), database.atomic():
        processes.refresh(id, by)
        if not Process.objects.filter(id=id, refreshing=True).exists():
            return Effect(id, False, "It has not begun, and will take this code's values when it does.")
        if not (findings := _rehearse(id)):
            return Effect(id, True, "cannot be foreseen here")
        if findings.bug:
            return Effect(id, False, "It stalls under this code.")
        deadlines, options = differences(id, findings.decision.refreshed)
        if any(due_at and due_at <= database.now() for due_at in deadlines.values()):
            return Effect(id, True, timers.FIRES)
        if any(changes.times_out_at_once(task, options[task.id]) for task in Task.objects.filter(id__in=options)):
            return Effect(id, True, changes.TIMES_OUT)
        if deadlines or options:
            return Effect(id, True, "")
        if Step.objects.filter(process=id, state="open", moved=True).exists():
            return Effect(id, False, "Its timer was moved by hand, and stays.")
        return Effect(id, False, "It has this code's values already.")


def signal(id: UUID, by: By, name: str, payload: Any = None, key: str | None = None) -> str | Effect | None:
    awaited = awaited_signals([id])
    if not processes.signal(id, by, name, payload, key):
        return Effect(id, False, "A signal with that key was sent before.")
    if name in awaited:
        return None
    return f"is not waiting for {name!r}, which stays unread. It waits for: {', '.join(awaited) or 'no signal'}"


def awaited_signals(ids: Any) -> list[str]:
    waits = Step.objects.filter(process__in=ids, state="open", kind=Kind.SIGNAL)
    return list(waits.order_by("name").values_list("name", flat=True).distinct())


def _error_of(id: UUID) -> str | None:
    return Process.objects.filter(id=id, finished_at=None).values_list("error", flat=True).first()


def _rehearse(id: UUID) -> Findings | None:
    try:
        snapshot = history.load(id, None, is_forced=True)
    except Unreadable:
        return None
    if not isinstance(snapshot, Snapshot) or (snapshot.stalled_by or "").startswith(NOT_REHEARSED):
        return None
    if not isinstance(definition := registry.known(snapshot.name), ProcessDefinition):
        return None
    with _undone():
        return Rehearsal(definition, snapshot, takes_news=True).run()


@contextmanager
def _undone() -> Iterator[None]:
    with database.atomic():
        yield
        transaction.set_rollback(True, using=settings().database)
