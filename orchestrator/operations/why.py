"""Follows waiting work to what it is really waiting for. Each hop takes a fixed number of queries."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from orchestrator import database
from orchestrator.claims.blockers import first_in_the_way, holders_of_full_limits
from orchestrator.claims.line import key_for
from orchestrator.models import FINAL, Process, State, Task, Ticket, Work, Worker
from orchestrator.models.base import Now
from orchestrator.models.line import throttle_key
from orchestrator.operations import causes
from orchestrator.operations.causes import Cause, OpenStep

SAMPLE = 50
MOST_HOPS = 12
MOST_PER_HOP = 500
OPEN_STEPS = """
SELECT process.id, step.* FROM unnest(%s::uuid[]) process(id), LATERAL (
    (SELECT kind, name, target_id, due_at, ticket, value FROM orchestrator_step
     WHERE process_id = process.id AND state = 'open' ORDER BY due_at LIMIT 10)
    UNION
    (SELECT kind, name, target_id, due_at, ticket, value
     FROM orchestrator_ticket JOIN orchestrator_step ON id = owner_id
     WHERE process_id = process.id AND queue = '@control' AND NOT holding LIMIT 10)
) step
"""


class Hop(NamedTuple):
    how: str
    """Such as: waits for repo:a, held by"""
    work: Work


@dataclass
class Root:
    work: Work
    cause: Cause
    start: Work
    chain: list[Hop]
    """From `start`, one of those that it holds up, to `work`."""
    holds_up: int = 0


@dataclass
class Explanation:
    unfinished: int
    examined: int
    roots: list[Root] = field(default_factory=list)


def explain(querysets: Iterable[QuerySet[Any]]) -> Explanation:
    """Looks at the oldest and the newest of those that have not ended."""
    count = 0
    starts: set[UUID] = set()
    for rows in querysets:
        unfinished = rows.filter(state__in=[state for state in State.values if state not in FINAL])
        count += unfinished.count()
        for order in ("id", "-id"):
            starts.update(unfinished.order_by(order).values_list("id", flat=True)[:SAMPLE])
    web = _Web(starts)
    roots: dict[UUID, Root] = {}
    for start in sorted(starts & web.works.keys()):
        for id, chain in web.paths_from(start).items():
            if id in web.causes:
                roots.setdefault(id, Root(web.works[id], web.causes[id], web.works[start], chain)).holds_up += 1
    ranked = sorted(roots.values(), key=lambda root: (not root.cause.needs_attention, -root.holds_up, root.work.id))
    return Explanation(count, len(starts), ranked)


class _Web:
    def __init__(self, ids: Collection[UUID]) -> None:
        self.works: dict[UUID, Work] = {}
        self.causes: dict[UUID, Cause] = {}
        self._waits: defaultdict[UUID, dict[UUID, str]] = defaultdict(dict)
        self._workers = list(Worker.objects.filter(expires_at__gt=Now(), draining=False))
        asked: set[UUID] = set()
        for _ in range(MOST_HOPS):
            if not ids:
                break
            self._hop(ids)
            asked.update(ids)
            ids = sorted({other for waits in self._waits.values() for other in waits} - asked)[:MOST_PER_HOP]
        for id, waits in self._waits.items():
            if waits.keys() & self.works.keys():
                del self.causes[id]
            elif waits.keys() - asked:
                self.causes[id] = Cause("further", "waits for more in turn", f"Go on from there: orchestrator why {id}")

    def paths_from(self, start: UUID) -> dict[UUID, list[Hop]]:
        paths: dict[UUID, list[Hop]] = {start: []}
        frontier = [start]
        for id in frontier:
            for other, how in self._waits[id].items():
                if other not in paths and other in self.works:
                    paths[other] = [*paths[id], Hop(how, self.works[other])]
                    frontier.append(other)
        return paths

    def _hop(self, ids: Collection[UUID]) -> None:
        tasks = list(Task.objects.filter(id__in=ids, finished_at=None).defer("arguments", "result"))
        processes = list(Process.objects.filter(id__in=ids, finished_at=None).defer("arguments", "result", "traceback"))
        steps = _open_steps([each.id for each in processes if each.state in (State.RUNNING, State.STOPPING)])

        wanted = {
            task.ticket: (task.id, task.resource_modes, json.loads(task.inherited)) for task in tasks if task.ticket
        }
        for id, open_steps in steps.items():
            for step in open_steps:
                if step.target_id:
                    self._waits[id][step.target_id] = "waits for its step"
                elif step.ticket:
                    hold = json.loads(step.value or "")
                    wanted[step.ticket] = (id, hold["resources"], hold["inherited"])
        names = {ticket: {key_for(name, outer): name for name in modes} for ticket, (_, modes, outer) in wanted.items()}
        for ticket, other, resource, holding in first_in_the_way(wanted):
            how = f"waits for {names[ticket][resource]}, {'held by' if holding else 'behind'}"
            self._waits[wanted[ticket][0]].setdefault(other, how)

        limits = {task.ticket: json.loads(task.throttles)["limits"] for task in tasks if task.throttles}
        for ticket, other, key in holders_of_full_limits(wanted.keys() & limits.keys()):
            name = next(name for name in limits[ticket] if throttle_key(name) == key)
            self._waits[wanted[ticket][0]].setdefault(other, f"waits for a slot of {name}, one held by")

        resting = Ticket.objects.filter(number__in=wanted, ready_at__gt=Now()).values_list("owner_id", "ready_at")
        back_at: dict[UUID, datetime | None] = dict(resting)
        for task in tasks:
            self.works[task.id] = task
            self.causes[task.id] = causes.of_task(task, back_at.get(task.id), self._workers)
        for process in processes:
            self.works[process.id] = process
            self.causes[process.id] = causes.of_process(process, steps[process.id], self._workers)


def _open_steps(ids: list[UUID]) -> defaultdict[UUID, list[OpenStep]]:
    steps = defaultdict(list)
    with database.connection().cursor() as cursor:
        cursor.execute(OPEN_STEPS, [ids])
        for id, *step in cursor.fetchall():
            steps[id].append(OpenStep(*step))
    return steps
