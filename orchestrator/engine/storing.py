"""Storing calls of tasks and processes. A repeated key stands for the work that took it first."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from orchestrator.definitions.definition import Call
from orchestrator.engine import debounce_keys, keys, wakeups
from orchestrator.line.claims import Inherited
from orchestrator.models import Work
from orchestrator.models.work import Debounce, key_digest
from orchestrator.store import database, sealing

Columns = Mapping[UUID, Mapping[str, Any]]
Insert = Callable[[Mapping[UUID, Call], Columns], Collection[UUID]]
"""Takes the calls, and for those that are held back at first, the columns that say behind what."""

DEBOUNCE_MAX = 10
BATCH_CALLS = 1000
BATCH_CHARACTERS = 4_000_000


class Placement(NamedTuple):
    """Where a step stands."""

    parent: UUID
    place: int | None
    inherited: Inherited


def insert_unless_repeated(model: type[Work], calls: Mapping[UUID, Call], insert: Insert) -> list[UUID]:
    """The id that stands for each call. `insert` skips those whose key is taken, and returns the others."""
    with (
        database.explained(),
        database.atomic(savepoint=False) if len(calls) > 1 else nullcontext(),
        sealing.writing(call.input.text for call in calls.values()),
    ):
        if len(calls) == 1 and not (call := next(iter(calls.values()))).key and call.debounce_key is None:
            ids = list(insert(calls, {}))
        else:
            ids = [id for batch in batches(calls) for id in _insert_batch(model, batch, insert)]
        if expiries := [call.options.expires for call in calls.values() if isinstance(call.options.expires, float)]:
            database.after_commit(lambda: wakeups.sweep_in(wakeups.EXPIRED_WORK, min(expiries)))
        return ids


def batches(calls: Mapping[UUID, Call]) -> Iterator[dict[UUID, Call]]:
    batch: dict[UUID, Call] = {}
    size = 0
    for id, call in calls.items():
        batch[id] = call
        size += len(call.input.text) + sum(map(len, call.resources))
        if len(batch) == BATCH_CALLS or size > BATCH_CHARACTERS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _insert_batch(model: type[Work], calls: Mapping[UUID, Call], insert: Insert) -> list[UUID]:
    standing_for: dict[UUID, UUID] = {}
    pending = dict(calls)
    # A key may be taken between the look-up and the insert, and given up again before the next look-up.
    while pending:
        repeats, held_back = keys.look_up(model, pending)
        standing_for.update(repeats)
        if fresh := {id: call for id, call in pending.items() if id not in standing_for}:
            held_back |= debounce_keys.columns_for(model, fresh)
            standing_for.update({id: id for id in insert(fresh, held_back)})
            if held_back:
                database.after_commit(lambda: wakeups.sweep_in(wakeups.DEBOUNCED_CALLS, 0))
        pending = {id: call for id, call in fresh.items() if id not in standing_for}
    return [standing_for[id] for id in calls]


def shared_columns(call: Call, captured: str | None, placement: Placement | None) -> dict[str, Any]:
    """For tasks and processes alike, the columns that do not depend on the arguments."""
    options, debounce = call.options, call.options.debounce or 0
    run_after, expires = options.run_after, options.expires
    columns: dict[str, Any] = {
        "name": call.definition.name,
        "labels": {},
        "parent_id": placement and str(placement.parent),
        "place": placement and placement.place,
        "inherited": json.dumps(placement.inherited) if placement else "{}",
        "captured": sealing.seal(captured),
        "key_scope": call.options.key_scope,
        "total_timeout": call.options.total_timeout,
        **({"expires_at": expires.isoformat()} if isinstance(expires, datetime) else {"expires_after": expires}),
    }
    if isinstance(run_after, datetime):
        columns["run_at"] = (run_after + timedelta(seconds=debounce)).isoformat()
    else:
        columns["run_in"] = run_after + debounce
    if options.debounce is not None:
        longest = DEBOUNCE_MAX * debounce if options.debounce_max is None else options.debounce_max
        columns.update(debounce=Debounce.NEW, debounce_slack=longest - debounce)
    return columns


def own_columns(id: UUID, call: Call) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "id": id.hex,
        "arguments": sealing.seal_payload(call.input.text),
        "by_position": call.input.by_position,
    }
    if call.labels:
        columns["labels"] = call.labels
    if call.key:
        columns.update(key=call.key, key_digest=key_digest(call.definition.name, call.key).hex)
    if call.fair is not None:
        columns.update(fair=call.fair, weight=call.weight)
    if call.scheduled_for:
        columns["scheduled_for"] = call.scheduled_for
    return columns
