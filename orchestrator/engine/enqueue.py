"""Stores tasks in the caller's transaction, and tells the gate once it has committed."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any
from uuid import UUID

from orchestrator.definitions.definition import Call
from orchestrator.engine import wakeups
from orchestrator.engine.storing import Columns, Placement, insert_unless_repeated, own_columns, shared_columns
from orchestrator.line import gate
from orchestrator.line.claims import claims_for
from orchestrator.models import Task
from orchestrator.models.line import resource_key, throttle_key
from orchestrator.store import database, sql

COPIED = (
    "queue",
    "priority",
    "retries",
    "backoff",
    "backoffs",
    "max_backoff",
    "keep_limits",
    "keep_place",
    "crash_retries",
    "timeout",
    "heartbeat_timeout",
    "atomic",
)
AT_FIRST = {
    "version": 0,
    "state": "scheduled",
    "attempts": 0,
    "failures": 0,
    "crashes": 0,
    "resources": "{}",
}
_copied = attrgetter(*COPIED)


@database.beside_the_loop
def enqueue(
    calls: Mapping[UUID, Call], captured: str | None, placements: Mapping[UUID, Placement] | None = None
) -> list[UUID]:
    """All of the calls, or none."""
    return insert_unless_repeated(Task, calls, partial(_insert, captured, placements or {}))


def rejoin(tasks: Sequence[Task]) -> None:
    """Put scheduled tasks in the line, in this order. The caller has locked them."""
    rows = [
        {"id": str(each.id), "claims": claims_for(each.resource_modes, json.loads(each.inherited))} for each in tasks
    ]
    if rows:
        gate.enter(sql.call("rejoin", json.dumps(rows)))


def as_rows(
    calls: Mapping[UUID, Call],
    captured: str | None,
    placements: Mapping[UUID, Placement],
    held_back: Columns | None = None,
) -> str:
    """What `enqueue.sql` takes."""
    rows, last = [], None
    for id, call in calls.items():
        placement, behind = placements.get(id), held_back.get(id) if held_back else None
        rows.append(row := _own_columns(id, call, placement))
        if last != (last := (call.definition, call.options, placement, behind)):
            row["shared"] = {**_shared_columns(call, captured, placement), **(behind or {})}
    return json.dumps(rows)


def follow_up(entries: Sequence[Sequence[Any]], soonest: float | None) -> None:
    """Takes the answer of `enqueue.sql`."""
    gate.enter(entries)
    if soonest is not None:
        database.after_commit(lambda: wakeups.tasks_due_in(soonest))


def _insert(
    captured: str | None, placements: Mapping[UUID, Placement], calls: Mapping[UUID, Call], held_back: Columns
) -> Collection[UUID]:
    entries, soonest, left_out = sql.call("enqueue", as_rows(calls, captured, placements, held_back))
    follow_up(entries, soonest)
    return calls.keys() - set(map(UUID, left_out)) if left_out else calls.keys()


def _shared_columns(call: Call, captured: str | None, placement: Placement | None) -> dict[str, Any]:
    columns = {
        **AT_FIRST,
        **shared_columns(call, captured, placement),
        **dict(zip(COPIED, _copied(call.options), strict=True)),
        "runs_on": call.definition.runs_on,
    }
    return {name: value for name, value in columns.items() if value is not None}


def _own_columns(id: UUID, call: Call, placement: Placement | None) -> dict[str, Any]:
    row = own_columns(id, call)
    if call.resources:
        row["resources"] = json.dumps(call.resources)
        row["resource_keys"] = [resource_key(name) for name in call.resources]
        row["claims"] = claims_for(call.resources, placement.inherited if placement else None)
    if call.limits or call.rates:
        row["limits"] = {str(throttle_key(name)): permits for name, permits in call.limits.items()} or None
        row["rates"] = {str(throttle_key(*rate)): (starts, rate[1]) for rate, starts in call.rates.items()} or None
        rates = [(name, f"{starts} per {period} s") for (name, period), starts in call.rates.items()]
        row["throttles"] = json.dumps({"limits": call.limits, "rates": rates})
    return row
