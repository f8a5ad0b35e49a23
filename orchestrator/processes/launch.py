"""Starts the tasks, child processes and holds that a decision has planned."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from uuid import UUID

from orchestrator import database
from orchestrator.definitions.definition import Call
from orchestrator.execution import enqueue, wakeups
from orchestrator.execution.storing import Placement, common_columns, insert_unless_repeated
from orchestrator.models import Process, Step, Task, Work
from orchestrator.processes import grants, rewind
from orchestrator.processes.history import Snapshot
from orchestrator.processes.records import Kind, Plan


@database.beside_the_loop
def create_processes(calls: Mapping[UUID, Call], placements: Mapping[UUID, Placement] | None = None) -> list[UUID]:
    def insert(batch: Mapping[UUID, Call]) -> list[UUID]:
        rows = [common_columns(id, call, (placements or {}).get(id)) for id, call in batch.items()]
        delays = {UUID(id): delay for id, delay in json.loads(database.call("create", json.dumps(rows)))}
        database.after_commit(lambda: wakeups.wake_processes(delays))
        return list(delays)

    return insert_unless_repeated(Process, calls, insert)


def launch(snapshot: Snapshot, plans: Sequence[Plan]) -> None:
    places = grants.places_of({plan.record.holds[0] for plan in plans if plan.record.holds})
    run: list[tuple[Plan, Placement]] = []
    # Tickets are drawn in the order of the code, and neighbours of one kind go in one statement.
    for plan in (plan for plan in plans if plan.record.kind in (Kind.TASK, Kind.PROCESS, Kind.HOLD)):
        place = snapshot.place or (places[plan.record.holds[0]] if plan.record.holds else None)
        if run and run[0][0].record.kind != plan.record.kind:
            _start(snapshot, run)
            run = []
        if plan.record.kind == Kind.HOLD:
            if plan.record.in_line:
                grants.join(UUID(plan.record.id), grants.describe(plan), place)
        else:
            run.append((plan, Placement(snapshot.id, place, plan.inherited, snapshot.trace)))
    if run:
        _start(snapshot, run)


def unpark(snapshot: Snapshot, plans: Sequence[Plan]) -> None:
    """A child that is there already was parked by a retry, and goes on from its own failure."""
    if not plans:
        return
    Step.objects.filter(id__in=[plan.record.id for plan in plans]).update(parked=False)
    children = Process.objects.select_for_update(no_key=True).in_bulk([plan.record.id for plan in plans])
    for plan in plans:
        if child := children.get(UUID(plan.record.id)):
            outer = grants.places_of(plan.record.holds[:1]).values() if child.place else ()
            child.write(place=snapshot.place or next(iter(outer), None))
            rewind.run_again(child)
    launch(snapshot, [plan for plan in plans if UUID(plan.record.id) not in children])


def _start(snapshot: Snapshot, run: Sequence[tuple[Plan, Placement]]) -> None:
    calls = {
        UUID(plan.record.id): dataclasses.replace(plan.call, labels={**snapshot.labels, **plan.call.labels})
        for plan, _ in run
        if plan.call
    }
    placements = dict(zip(calls, (placement for _, placement in run), strict=True))
    is_task = run[0][0].record.kind == Kind.TASK
    targets = (enqueue.enqueue if is_task else create_processes)(calls, placements)
    for step, target in zip(calls, targets, strict=True):
        if step != target:
            _share(snapshot.id, step, Task if is_task else Process, target)


def _share(process: UUID, step: UUID, model: type[Work], target: UUID) -> None:
    """The step's key was taken, so it stands for the work that has the key."""
    Step.objects.filter(id=step).update(target_id=target)
    work = model.objects.select_for_update(no_key=True).get(id=target)  # so that it cannot end unseen
    if work.is_final:
        database.call("report", work.id, work.state, work.result, work.error, work.error_type, work.error_reason)
        database.after_commit(lambda: wakeups.wake_processes({process: 0}))
