"""Starts the tasks, child processes and holds that a decision has planned."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import F

from orchestrator.definitions.definition import Call
from orchestrator.definitions.ids import new_id
from orchestrator.engine import enqueue, wakeups
from orchestrator.engine.exchange import Request
from orchestrator.engine.storing import Placement, batches
from orchestrator.models import Process, Step, Task, Work
from orchestrator.processes.control import grants, rewind
from orchestrator.processes.control.starting import create_processes
from orchestrator.processes.decide.history import Snapshot
from orchestrator.processes.replay.records import Kind, Plan
from orchestrator.store import database, sql

STARTED = (Kind.TASK, Kind.PROCESS, Kind.HOLD)


class Offer(NamedTuple):
    """A child that is free to run a step of the process that it decides."""

    request: Request
    queues: Collection[str]


def launch(snapshot: Snapshot, plans: Sequence[Plan]) -> None:
    places = grants.places_of({plan.record.holds[0] for plan in plans if plan.record.holds})
    run: list[tuple[Plan, Placement]] = []
    # Tickets are drawn in the order of the code, and neighbours of one kind go in one statement.
    for plan in (plan for plan in plans if plan.record.kind in STARTED):
        place = snapshot.place or (places[plan.record.holds[0]] if plan.record.holds else None)
        if run and run[0][0].record.kind != plan.record.kind:
            _start(snapshot, run)
            run = []
        if plan.record.kind == Kind.HOLD:
            if plan.record.in_line:
                grants.join(plan.record.id, grants.describe(plan), place)
        else:
            run.append((plan, Placement(snapshot.id, place, plan.inherited)))
    if run:
        _start(snapshot, run)


def resume(snapshot: Snapshot, plans: Sequence[Plan]) -> None:
    """A child that is there already was deferred by a retry, and goes on from its own failure."""
    if not plans:
        return
    Step.objects.filter(id__in=[plan.record.id for plan in plans]).update(deferred=False)
    children = Process.objects.select_for_update(no_key=True).in_bulk([plan.record.id for plan in plans])
    for plan in plans:
        if child := children.get(UUID(plan.record.id)):
            outer = grants.places_of(plan.record.holds[:1]).values() if child.place else ()
            child.write(place=snapshot.place or next(iter(outer), None))
            rewind.run_again(child)
    launch(snapshot, [plan for plan in plans if UUID(plan.record.id) not in children])


def as_one_batch(snapshot: Snapshot, plans: Sequence[Plan]) -> dict[UUID, Call] | None:
    """If all that must be started is some tasks, with no key and outside any hold."""
    started = [plan for plan in plans if plan.record.kind in STARTED]
    for plan in started:
        if plan.record.kind != Kind.TASK or plan.record.deferred or plan.record.holds or not plan.call:
            return None
        if plan.call.key or plan.call.debounce_key is not None:
            return None
    calls = _calls(snapshot, started)
    return calls if len(calls) < 2 or len(list(batches(calls))) == 1 else None


def rows_of(snapshot: Snapshot, plans: Sequence[Plan], calls: Mapping[UUID, Call]) -> str:
    placements = (Placement(snapshot.id, snapshot.place, plan.inherited) for plan in plans if plan.call)
    return enqueue.as_rows(calls, snapshot.captured, dict(zip(calls, placements, strict=True)))


def may_start_first(calls: Sequence[Call], offer: Offer) -> bool:
    """Without the gate, which alone keeps the order of a limit."""
    first = calls[0]
    is_best = all(call.options.priority <= first.options.priority for call in calls)
    is_plain = not (first.limits or first.rates or first.fair or first.options.run_after or first.definition.runs_on)
    return is_best and is_plain and first.options.queue in offer.queues


def _calls(snapshot: Snapshot, plans: Iterable[Plan]) -> dict[UUID, Call]:
    calls = {UUID(plan.record.id): plan.call for plan in plans if plan.call}
    if not (snapshot.labels or snapshot.fair is not None or snapshot.scheduled_for):
        return calls
    return {id: _with_inheritance(call, snapshot) for id, call in calls.items()}


def _with_inheritance(call: Call, snapshot: Snapshot) -> Call:
    call = dataclasses.replace(call, labels={**snapshot.labels, **call.labels}, scheduled_for=snapshot.scheduled_for)
    if call.fair is None:
        call.fair, call.weight = snapshot.fair, call.weight or snapshot.weight
    return call


def _start(snapshot: Snapshot, run: Sequence[tuple[Plan, Placement]]) -> None:
    calls = _calls(snapshot, (plan for plan, _ in run))
    placements = dict(zip(calls, (placement for _, placement in run), strict=True))
    is_task = run[0][0].record.kind == Kind.TASK
    # A debounced run stands for other callers too, so it is no step's own.
    works = {id if call.debounce_key is None else new_id(): call for id, call in calls.items()}
    targets = (enqueue.enqueue if is_task else create_processes)(works, snapshot.captured, placements)
    for step, target in zip(calls, targets, strict=True):
        if step != target:
            _share(snapshot.id, step, Task if is_task else Process, target)


def _share(process: UUID, step: UUID, model: type[Work], target: UUID) -> None:
    """The step's key was taken, so it stands for the work that has the key."""
    Step.objects.filter(id=step).update(target_id=target)
    # A write, so that the work cannot end unseen: not meanwhile, and not in a transaction with an older snapshot.
    model.objects.filter(id=target).update(version=F("version") + 1)
    work = model.objects.get(id=target)
    if work.is_final:
        sql.call("report", work.id)
        database.after_commit(lambda: wakeups.wake_processes({process: 0}))
