"""Starting a call that may be of a task or of a process."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

from orchestrator.definitions.definition import Call, ProcessDefinition
from orchestrator.definitions.ids import new_id
from orchestrator.engine import wakeups
from orchestrator.engine.enqueue import enqueue
from orchestrator.engine.storing import Columns, Placement, insert_unless_repeated, own_columns, shared_columns
from orchestrator.models import Process, Task, Work
from orchestrator.store import database, sql


class Started(NamedTuple):
    id: UUID
    model: type[Work]
    is_repeat: bool
    """Its key was taken, by the work that has this id."""


def start_call(call: Call, captured: str | None) -> Started:
    return start_calls([call], captured)[0]


def start_calls(calls: Sequence[Call], captured: str | None) -> list[Started]:
    by_id = {new_id(): call for call in calls}
    models = {id: Process if isinstance(call.definition, ProcessDefinition) else Task for id, call in by_id.items()}
    ids: dict[UUID, UUID] = {}
    for start, model in ((enqueue, Task), (create_processes, Process)):
        if some := {id: call for id, call in by_id.items() if models[id] is model}:
            ids.update(zip(some, start(some, captured), strict=True))
    return [Started(ids[id], models[id], ids[id] != id) for id in by_id]


@database.beside_the_loop
def create_processes(
    calls: Mapping[UUID, Call], captured: str | None, placements: Mapping[UUID, Placement] | None = None
) -> list[UUID]:
    def insert(batch: Mapping[UUID, Call], held_back: Columns) -> list[UUID]:
        rows = [
            shared_columns(call, captured, (placements or {}).get(id))
            | own_columns(id, call)
            | dict(held_back.get(id, {}))
            for id, call in batch.items()
        ]
        delays = {UUID(id): delay for id, delay in sql.call("create", json.dumps(rows))}
        free = {id: delay for id, delay in delays.items() if id not in held_back}
        database.after_commit(lambda: wakeups.wake_processes(free))
        return list(delays)

    return insert_unless_repeated(Process, calls, insert)
