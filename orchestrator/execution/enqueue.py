"""Stores tasks in the caller's transaction, and tells the gate once it has committed."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from uuid import UUID

import locking
from orchestrator import database
from orchestrator.claims import line, repair
from orchestrator.definitions.definition import Call
from orchestrator.execution import wakeups
from orchestrator.execution.storing import Placement, common_columns, insert_unless_repeated
from orchestrator.models import Task
from orchestrator.models.line import resource_key, throttle_key
from orchestrator.redis_link import link

COPIED_OPTIONS = (
    "queue", "priority", "retries", "backoff", "keep_place", "crash_retries", "timeout", "heartbeat_timeout", "atomic",
)  # fmt: skip


@database.beside_the_loop
def enqueue(calls: Mapping[UUID, Call], placements: Mapping[UUID, Placement] | None = None) -> list[UUID]:
    """All of the calls, or none."""
    return insert_unless_repeated(Task, calls, partial(_insert, placements or {}))


def rejoin(tasks: Sequence[Task]) -> None:
    """Put scheduled tasks in the line, in this order. The caller has locked them."""
    rows = [
        {"id": str(each.id), "claims": line.claims_for(each.resource_modes, json.loads(each.inherited))}
        for each in tasks
    ]
    if rows:
        tickets = database.call("rejoin", json.dumps(rows))
        database.after_commit(lambda: link().tolerate(lambda: repair.reconcile(tickets)))


def _insert(placements: Mapping[UUID, Placement], calls: Mapping[UUID, Call]) -> list[UUID]:
    rows = {str(id): _row(id, call, placements.get(id)) for id, call in calls.items()}
    inserted = json.loads(database.call("enqueue", json.dumps(list(rows.values()))))
    tickets = [_ticket(number, rows[id]) for id, number, _ in inserted if number]
    delays = [delay for _, number, delay in inserted if not number]
    if tickets:
        database.after_commit(lambda: line.enter(tickets))
    if delays:
        database.after_commit(lambda: wakeups.tasks_due_in(min(delays)))
    return [UUID(id) for id, _, _ in inserted]


def _row(id: UUID, call: Call, placement: Placement | None) -> dict[str, Any]:
    return {
        **common_columns(id, call, placement),
        **{option: getattr(call.options, option) for option in COPIED_OPTIONS},
        "resources": json.dumps(call.resources),
        "resource_keys": [resource_key(name) for name in call.resources] or None,
        "limits": {str(throttle_key(name)): slots for name, slots in call.limits.items()} or None,
        "rates": {str(throttle_key(*rate)): (starts, rate[1]) for rate, starts in call.rates.items()} or None,
        "throttles": _describe_throttles(call),
        "claims": line.claims_for(call.resources, placement.inherited if placement else None),
    }


def _describe_throttles(call: Call) -> str | None:
    if not (call.limits or call.rates):
        return None
    rates = [(name, f"{starts} per {period} s") for (name, period), starts in call.rates.items()]
    return json.dumps({"limits": call.limits, "rates": rates})


def _ticket(number: int, row: Mapping[str, Any]) -> locking.Ticket:
    return locking.Ticket(
        number,
        row["place"] or number,
        row["claims"],
        row["queue"],
        row["priority"],
        row["name"],
        limits=row["limits"] or {},
    )
