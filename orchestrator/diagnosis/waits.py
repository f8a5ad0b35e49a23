"""What does it wait for? Handles, `why` and the admin all have their answer from here."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from orchestrator.diagnosis.blockers import first_in_the_way, holders_of_full_limits
from orchestrator.line.claims import key_for
from orchestrator.models import Process, State, Task, Ticket, Work
from orchestrator.models.base import Clock
from orchestrator.models.line import throttle_key
from orchestrator.models.work import IS_DEBOUNCED
from orchestrator.processes.replay.records import Kind
from orchestrator.store import database

PROCESS_FIELDS = "state", "due_at", "parent", "paused_above", "intent", "key", "debounce", "debounce_key"
TASK_FIELDS = (
    "state",
    "parent",
    "ticket",
    "due_at",
    "resting_for",
    "resources",
    "inherited",
    "throttles",
    "key",
    "debounce",
    "debounce_key",
)
BY_STEP = {Kind.TASK: "step", Kind.PROCESS: "step", Kind.SIGNAL: "signal", Kind.UNTIL: "signal", Kind.TIMER: "timer"}
# A few of each kind, and the holds that wait, which may be getting their resources back long after their step.
OPEN_STEPS = """
SELECT process.id, step.* FROM unnest(%s::uuid[]) process(id), LATERAL (
    SELECT few.* FROM unnest(%s::text[]) wanted(kind), LATERAL (
        SELECT kind, name, target_id, due_at, ticket, value FROM orchestrator_step
        WHERE process_id = process.id AND state = 'open' AND kind = wanted.kind ORDER BY due_at LIMIT 10) few
    UNION ALL
    (SELECT kind, name, target_id, due_at, ticket, value
     FROM orchestrator_step WHERE process_id = process.id AND ticket IS NOT NULL
        AND EXISTS (SELECT FROM orchestrator_ticket WHERE number = ticket AND NOT holding OFFSET 0) LIMIT 10)
) step
"""


class OpenStep(NamedTuple):
    kind: str
    name: str
    target_id: UUID | None
    due_at: datetime | None
    ticket: int | None
    value: str | None


@dataclass
class Wait:
    kind: str | None = None
    """What `waiting_for` gives."""
    until: datetime | None = None
    behind: dict[UUID, str] = field(default_factory=dict)
    """Some of the work in its way, and how: such as "waits for repo:a, held by"."""
    over: dict[UUID, dict[int, str]] = field(default_factory=dict)
    """For some of that work, the resources that it is in the way on: their names, by key."""
    steps: list[OpenStep] = field(default_factory=list)


def waits_of(works: Sequence[Work]) -> dict[UUID, Wait]:
    """In a fixed number of queries, and one for each level below a pause."""
    waits = {work.id: Wait() for work in works}
    waiting = [work for work in works if isinstance(work, Task) and work.state == State.WAITING]
    wanted = {task.ticket or 0: (task.id, task.resource_modes, json.loads(task.inherited)) for task in waiting}
    steps = _open_steps([work.id for work in works if isinstance(work, Process) and not work.is_final])
    for id, open_steps in steps.items():
        waits[id].steps = open_steps
        for step in open_steps:
            if step.target_id:
                waits[id].behind[step.target_id] = "waits for its step"
            elif step.ticket:
                hold = json.loads(step.value or "")
                wanted[step.ticket] = id, hold["resources"], hold["inherited"]
                waits[id].kind = "resource"

    names = {ticket: {key_for(name, outer): name for name in modes} for ticket, (_, modes, outer) in wanted.items()}
    for ticket, other, resource, holding in first_in_the_way(wanted):
        wait = waits[wanted[ticket][0]]
        wait.kind = "resource"
        wait.over.setdefault(other, {})[resource] = names[ticket][resource]
        wait.behind.setdefault(other, f"waits for {names[ticket][resource]}, {'held by' if holding else 'behind'}")
    limits = {task.ticket or 0: json.loads(task.throttles)["limits"] for task in waiting if task.throttles}
    for ticket, other, key in holders_of_full_limits(limits.keys()):
        wait, name = waits[wanted[ticket][0]], next(name for name in limits[ticket] if throttle_key(name) == key)
        wait.kind = wait.kind or "limit"
        wait.behind.setdefault(other, f"waits for a permit of {name}, one held by")

    resting = dict(Ticket.objects.filter(number__in=wanted, ready_at__gt=Clock()).values_list("owner_id", "ready_at"))
    keys = [work.debounce_key for work in works if work.debounce]
    runs = (model.objects.filter(IS_DEBOUNCED, debounce_key__in=keys, debounce=None) for model in (Task, Process))
    earlier = {key: id for rows in runs for key, id in rows.values_list("debounce_key", "id")}
    for work in works:
        wait, resting_for = waits[work.id], work.resting_for if isinstance(work, Task) else None
        if work.debounce and work.key and work.state in (State.SCHEDULED, State.RUNNING):
            wait.kind, wait.until = "key" if work.debounce_key in earlier else "timer", work.due_at
            if work.debounce_key in earlier:
                wait.behind = {earlier[work.debounce_key]: "waits for the end of the last run of its key,"}
        elif work.state == State.SCHEDULED and work.debounce:
            wait.kind, wait.until = "debounce", work.due_at
            wait.behind = (
                {earlier[work.debounce_key]: "is debounced, and follows"} if work.debounce_key in earlier else {}
            )
        elif work.state == State.SCHEDULED:
            wait.kind, wait.until = resting_for or "timer", work.due_at
        elif work.id in resting:
            wait.kind, wait.until = resting_for or "retry", resting[work.id]
        elif work.state == State.WAITING:
            wait.kind = wait.kind or "worker"
        elif kinds := {step.kind for step in wait.steps}:
            wait.kind = wait.kind or next(what for kind, what in BY_STEP.items() if kind in kinds)
    held_back = [
        *waiting,
        *(work for work in works if isinstance(work, Process) and work.paused_above and not work.intent),
    ]
    pauses = _nearest_pauses({work.parent_id for work in held_back if work.parent_id})
    for work in held_back:
        if work.parent_id in pauses and not work.is_final:
            waits[work.id].kind, waits[work.id].behind = (
                "pause",
                {pauses[work.parent_id]: "is held back by the pause of"},
            )
    return waits


def _nearest_pauses(ids: set[UUID]) -> dict[UUID | None, UUID]:
    """For those of the processes that are paused, or below one that is: the one to resume."""
    pauses: dict[UUID | None, UUID] = {}
    looking_at = {id: id for id in ids}
    while looking_at:
        rows = Process.objects.only(*PROCESS_FIELDS).in_bulk(set(looking_at.values()))
        found = {id: rows[each] for id, each in looking_at.items() if each in rows}
        pauses.update({id: each.id for id, each in found.items() if each.state == State.PAUSED})
        looking_at = {
            id: each.parent_id
            for id, each in found.items()
            if id not in pauses and each.parent_id and each.paused_above and not each.intent
        }
    return pauses


def _open_steps(ids: Collection[UUID]) -> dict[UUID, list[OpenStep]]:
    steps = defaultdict(list)
    if ids:
        with database.connection().cursor() as cursor:
            cursor.execute(OPEN_STEPS, [list(ids), list(map(str, BY_STEP))])
            for id, *step in cursor.fetchall():
                steps[id].append(OpenStep(*step))
    return steps
