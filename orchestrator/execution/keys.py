"""Idempotency keys: a repeated key stands for the work that took it first."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from orchestrator.definitions.definition import Call
from orchestrator.models import Work
from orchestrator.models.work import key_digest


def insert_unless_repeated(
    model: type[Work], calls: Mapping[UUID, Call], insert: Callable[[Mapping[UUID, Call]], Collection[UUID]]
) -> list[UUID]:
    """The id that stands for each call. `insert` skips those whose key is taken, and returns the others."""
    standing_for: dict[UUID, UUID] = {}
    pending = dict(calls)
    # A key may be taken between the look-up and the insert, and given up again before the next look-up.
    while pending:
        standing_for.update(_repeats(model, pending))
        if fresh := {id: call for id, call in pending.items() if id not in standing_for}:
            standing_for.update({id: id for id in insert(fresh)})
        pending = {id: call for id, call in fresh.items() if id not in standing_for}
    return [standing_for[id] for id in calls]


def common_columns(id: UUID, call: Call) -> dict[str, Any]:
    """What the SQL functions take for both tasks and processes."""
    name, run_after = call.definition.name, call.options.run_after
    return {
        "id": str(id),
        "name": name,
        "arguments": call.arguments,
        "labels": call.labels,
        "key": call.key,
        "key_scope": call.options.key_scope,
        "key_digest": call.key and str(key_digest(name, call.key)),
        "total_timeout": call.options.total_timeout,
        **({"run_at": run_after.isoformat()} if isinstance(run_after, datetime) else {"run_in": run_after}),
    }


def _repeats(model: type[Work], calls: Mapping[UUID, Call]) -> dict[UUID, UUID]:
    wanted = [
        (id, key_digest(name, call.key)) for id, call in calls.items() if call.key for name in call.definition.names
    ]
    if not wanted:
        return {}
    taken = dict(model.objects.filter(key_digest__in={digest for _, digest in wanted}).values_list("key_digest", "id"))
    return {id: taken[digest] for id, digest in wanted if digest in taken}
