"""Stores tasks in the caller's transaction, and tells the gate once it has committed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any
from uuid import UUID

import locking
from orchestrator import database
from orchestrator.claims import line
from orchestrator.definitions.definition import Call
from orchestrator.execution import wakeups
from orchestrator.execution.keys import common_columns, insert_unless_repeated
from orchestrator.models import Task
from orchestrator.models.work import new_id

BATCH_TASKS = 1000
BATCH_CHARACTERS = 4_000_000
COPIED_OPTIONS = (
    "queue",
    "priority",
    "retries",
    "backoff",
    "keep_place",
    "crash_retries",
    "timeout",
    "heartbeat_timeout",
    "atomic",
)


def enqueue(calls: Sequence[Call]) -> list[UUID]:
    """All of the calls, or none."""
    with database.explained(), database.atomic() if len(calls) > 1 else nullcontext():
        return [id for batch in batches(calls) for id in insert_unless_repeated(Task, batch, _insert)]


def batches(calls: Sequence[Call]) -> Iterator[dict[UUID, Call]]:
    batch: dict[UUID, Call] = {}
    size = 0
    for call in calls:
        batch[new_id()] = call
        size += len(call.arguments) + sum(map(len, call.resources))
        if len(batch) == BATCH_TASKS or size > BATCH_CHARACTERS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _insert(calls: Mapping[UUID, Call]) -> list[UUID]:
    rows = {str(id): _row(id, call) for id, call in calls.items()}
    inserted = json.loads(database.call("enqueue", json.dumps(list(rows.values()))))
    tickets = [_ticket(number, rows[id]) for id, number, _ in inserted if number]
    delays = [delay for _, number, delay in inserted if not number]
    if tickets:
        database.after_commit(lambda: line.enter(tickets))
    if delays:
        database.after_commit(lambda: wakeups.tasks_due_in(min(delays)))
    return [UUID(id) for id, _, _ in inserted]


def _row(id: UUID, call: Call) -> dict[str, Any]:
    return {
        **common_columns(id, call),
        **{option: getattr(call.options, option) for option in COPIED_OPTIONS},
        "resources": json.dumps(call.resources),
        "claims": line.claims_for(call.resources),
    }


def _ticket(number: int, row: Mapping[str, Any]) -> locking.Ticket:
    return locking.Ticket(number, number, row["claims"], row["queue"], row["priority"], row["name"])
