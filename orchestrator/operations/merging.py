"""Writes the merges of debounced calls, in a number of statements that does not grow with the calls."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Func, JSONField, UUIDField, Value

from orchestrator.engine import news
from orchestrator.engine.enqueue import COPIED
from orchestrator.models import Context, MergedCall, Message, Operation, Process, Step, Task, Work
from orchestrator.models.base import among
from orchestrator.store import database, sealing, sql

OF_A_CALL = (
    "arguments",
    "by_position",
    "captured",
    "labels",
    "total_timeout",
    "expires_at",
    "expires_after",
    "called_at",
    "scheduled_for",
)
REQUIREMENTS = "queue", "runs_on", "resources", "limits", "keep_limits", "rates"
"""What a ticket must have, if a call's arguments are to run under it."""
RANK = "priority", "fair", "weight"
"""What only chooses among the tickets that are ready."""
COLUMNS = {
    Task: {*OF_A_CALL, *REQUIREMENTS, *RANK, *COPIED, "resource_keys", "throttles"},
    Process: {*OF_A_CALL, "fair", "weight"},
}
# Rows are found by `= ANY` and their changes by their id, since a join is planned badly after a burst.
TAKE_ON = """
UPDATE {table} run SET version = version + 1, ({columns}, due_at, debounce_until, debounce) = (
    SELECT {columns}, new_due_at, until, CASE WHEN new_due_at IS NOT NULL THEN 'merged' END
    FROM jsonb_to_record(%s::jsonb -> run.id::text) AS (last uuid, new_due_at timestamptz, until timestamptz),
        LATERAL (SELECT {columns} FROM {table} WHERE id = last OFFSET 0) call)
WHERE id = ANY (%s::uuid[])
"""
ADD_ALIASES = "INSERT INTO orchestrator_mergedcall (id, run_id) SELECT * FROM unnest(%s::uuid[], %s::uuid[])"


class Merge(NamedTuple):
    run: UUID
    last: UUID
    """The call whose arguments and options the run takes on."""
    others: list[UUID]
    due_at: datetime | None
    """None for a run that stays in the line, and so keeps its rank."""
    until: datetime


def merge(model: type[Work], merges: Sequence[Merge]) -> None:
    """The caller has locked all of their rows."""
    if merges:
        _take_on(model, [each for each in merges if each.due_at], COLUMNS[model])
        _take_on(model, [each for each in merges if not each.due_at], COLUMNS[model].difference(RANK))
        _make_aliases(model, {id: each.run for each in merges for id in each.others})


def forward_mail(runs: Mapping[UUID, UUID]) -> None:
    """Signals and updates that were sent to calls which are now merged. `runs` is by call."""
    mail = Message.objects.filter(among("process", runs))
    if keyed := list(mail.exclude(key=None).order_by("id").values_list("id", "process", "key")):
        earlier = Message.objects.filter(among("process", set(runs.values())), key__in=[key for *_, key in keyed])
        taken, repeats = set(earlier.values_list("process", "key")), []
        for id, call, key in keyed:
            if (runs[call], key) in taken:
                repeats.append(id)
            taken.add((runs[call], key))
        Message.objects.filter(among("id", repeats)).update(key=None, state="dropped", error="Its key was taken.")
    mail.update(process=_run_for("process", runs), seen=False)


def _take_on(model: type[Work], merges: Sequence[Merge], columns: set[str]) -> None:
    if changes := {
        str(each.run): {"last": each.last, "new_due_at": each.due_at, "until": each.until} for each in merges
    }:
        statement = TAKE_ON.format(table=model._meta.db_table, columns=", ".join(sorted(columns)))
        with database.connection().cursor() as cursor:
            cursor.execute(statement, [json.dumps(changes, default=str), sql.array(changes)])


def _make_aliases(model: type[Work], runs: Mapping[UUID, UUID]) -> None:
    open_steps = Step.objects.filter(state="open", target_id__isnull=False)
    for rows, column in ((MergedCall.objects, "run_id"), (open_steps, "target_id"), (Operation.objects, "target_id")):
        if calls := set(rows.filter(among(column, runs)).values_list(column, flat=True)):
            rows.filter(among(column, calls)).update(**{column: _run_for(column, {id: runs[id] for id in calls})})
    _merge_contexts(runs)
    if model is Process:
        forward_mail(runs)
    with database.connection().cursor() as cursor:
        cursor.execute(ADD_ALIASES, [calls_text := sql.array(runs), sql.array(runs.values())])
        cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE id = ANY (%s::uuid[])", [calls_text])
    database.after_commit(lambda: news.announce(*runs))


def _merge_contexts(runs: Mapping[UUID, UUID]) -> None:
    by_run: defaultdict[UUID, dict[str, Any]] = defaultdict(dict)
    contexts = Context.objects.filter(among("id", runs))
    for id, data in contexts.order_by("id").values_list("id", "data"):
        by_run[runs[id]].update(json.loads(sealing.unseal(data)))
    for run, added in by_run.items():
        Context.of(run).apply(lambda values: values.update(added))  # noqa: B023
    if by_run:
        contexts.delete()


def _run_for(column: str, runs: Mapping[UUID, UUID]) -> Func:
    by_call = Value({str(call): str(run) for call, run in runs.items()}, JSONField())
    return Func(by_call, column, template="(%(expressions)s::text)::uuid", arg_joiner=" ->> ", output_field=UUIDField())
