"""Makes one run of the debounced calls that have one key.

Each call is stored as work of its own, so that callers share no row. Here the first takes on the arguments of the
last, and the others become aliases of it. It is let go only while its key has no other run. A run that follows a
stopping run of its `key` is let go in the same way.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import DurationField, F, Func

from orchestrator.engine import debounce_keys, endings, wakeups
from orchestrator.engine.enqueue import rejoin
from orchestrator.engine.exchange import exchange
from orchestrator.engine.halving import how_many_fit
from orchestrator.models import MergedCall, Process, State, Task, Work
from orchestrator.models.base import Clock, among
from orchestrator.models.work import Debounce
from orchestrator.operations.merging import RANK, REQUIREMENTS, Merge, merge
from orchestrator.store import database, sql

MOST_CALLS = 1000
MOST_BYTES = 32_000_000
# With BETWEEN only the index on the key gives these orders, so the planner reads no more rows than it returns.
OF_THE_KEY = "FROM {table} WHERE debounce_key BETWEEN wanted AND wanted AND finished_at IS NULL"
HELD_BACK = f"""
SELECT id, wanted, size FROM unnest(%s::uuid[]) wanted, LATERAL (
    SELECT id, debounce, octet_length(arguments) + {{resources}} AS size {OF_THE_KEY}
    ORDER BY debounce_key, debounce, id LIMIT %s) calls
WHERE debounce IS NOT NULL LIMIT %s
"""
LET_GO = f"""
SELECT id, wanted, started_at FROM unnest(%s::uuid[]) wanted, LATERAL (
    SELECT id, debounce, started_at {OF_THE_KEY} ORDER BY debounce_key DESC, debounce DESC, id DESC LIMIT 2) runs
WHERE debounce IS NULL
"""


class Call(NamedTuple):
    """The light columns of a call's row. With no `debounce`, it is a run that waits in the line."""

    id: UUID
    debounce_key: UUID
    debounce: str | None
    called_at: datetime
    due_at: datetime
    debounce_until: datetime


@dataclass
class Unsettled:
    locked: set[UUID] = field(default_factory=set)
    too_long: UUID | None = None
    """The key at which the batch was full. Those behind it were not reached."""


def settle(model: type[Work], keys: Collection[UUID], *, waits: bool = False) -> Unsettled:
    """Merge a batch of these keys' calls, and let go the runs that are due. It skips locked keys, or `waits`."""
    # One at a time for each key, or two could each let a call go.
    own = _lock_keys(keys, waits)
    left, now = Unsettled(set(keys).difference(own)), database.now()
    by_key, busy = _lock_calls(model, own, left, waits)
    merges, runs = _plan(model, by_key.values(), now)
    merge(model, merges)
    fresh = {run.id for run in runs if run.debounce == Debounce.NEW}.difference(each.run for each in merges)
    model.objects.filter(among("id", fresh)).update(debounce=Debounce.MERGED)
    busy |= {left.too_long, *(run.debounce_key for run in runs if not run.debounce)}
    due = [run for run in runs if run.debounce_key not in busy and (run.due_at or now) <= now]
    _let_go(model, [run.id for run in sorted(due, key=lambda run: (run.due_at or now, run.id))], left)
    return left


def run_of(model: type[Work], id: UUID) -> UUID:
    """For an operation, which must reach all the calls that have not started."""
    with database.explained():
        while True:
            with database.atomic():
                run = model.objects.filter(id=MergedCall.run_of(id), key=None)
                key = run.values_list("debounce_key", flat=True).first()
                if not (key and settle(model, [key], waits=True).too_long):
                    return MergedCall.run_of(id)


def _lock_keys(keys: Collection[UUID], waits: bool) -> Collection[UUID]:
    if not waits:
        return database.try_transaction_locks(keys)
    _rows("SELECT pg_advisory_xact_lock(uuid_hash_extended(key, 0)) FROM unnest(%s::uuid[]) key", sql.array(keys))
    return keys


def _lock_calls(
    model: type[Work], keys: Collection[UUID], left: Unsettled, waits: bool
) -> tuple[dict[UUID, list[Call]], set[UUID | None]]:
    """The calls that have not started, by key, and the keys that have a run which has."""
    names = {"table": model._meta.db_table, "resources": "octet_length(resources)" if model is Task else "0"}
    found = _rows(HELD_BACK.format(**names), sql.array(keys), MOST_CALLS, MOST_CALLS)
    batch = found[: max(2, how_many_fit((size for *_, size in found), MOST_BYTES))]
    if len(found) == MOST_CALLS or len(batch) < len(found):
        left.too_long = batch[-1][1]
    wanted, busy = {id: key for id, key, _ in batch}, set()
    for id, key, started_at in _rows(LET_GO.format(**names), sql.array(set(wanted.values()))):
        if started_at or model is Process:
            busy.add(key)
        else:
            wanted[id] = key
    unstarted = model.objects.filter(among("id", wanted), finished_at=None)
    unstarted = unstarted.filter(started_at=None) if model is Task else unstarted
    by_key = defaultdict(list)
    for row in unstarted.select_for_update(skip_locked=not waits).order_by("id").values_list(*Call._fields):
        by_key[wanted.pop(row[0])].append(Call(*row))
    # A key with a row that is locked, or has just changed, waits whole: an earlier call must not run after a later one.
    left.locked.update(wanted.values())
    busy.update(wanted.values())
    return {key: calls for key, calls in by_key.items() if waits or key not in left.locked}, busy


def _plan(model: type[Work], groups: Collection[list[Call]], now: datetime) -> tuple[list[Merge], list[Call]]:
    """The merges, and the rows that they leave. Takes out of the line the runs that must join it anew."""
    merges, runs, leaving = [], [], []
    for calls in groups:
        run, last = min(calls, key=_seniority), max(calls, key=_recency)
        if len(calls) > 1 and not run.debounce:
            differences, is_overdue = _differences(run, last), (run.debounce_until or now) <= now
            if is_overdue and differences.intersection(REQUIREMENTS):
                # It keeps its place, where the last call's arguments must not run. The later calls are the next run.
                runs.append(run)
                calls = [call for call in calls if call is not run]
                run = min(calls, key=_seniority)
            elif not is_overdue and (differences or (last.due_at or now) > now):
                leaving.append(run.id)
                run = run._replace(debounce=Debounce.MERGED)
        if len(calls) > 1:
            until = min(call.debounce_until or now for call in calls)
            run = run._replace(due_at=min(last.due_at or now, until))
            others = [call.id for call in calls if call.id != run.id]
            merges.append(Merge(run.id, last.id, others, run.due_at if run.debounce else None, until))
        runs.append(run)
    exchange([endings.imposed(id, State.SCHEDULED) for id in leaving])
    return merges, runs


def _seniority(call: Call) -> tuple[bool, bool]:
    return call.debounce is not None, call.debounce == Debounce.NEW


def _recency(call: Call) -> tuple[datetime, bool, UUID]:
    return call.called_at, call.debounce == Debounce.NEW, call.id


def _differences(run: Call, last: Call) -> set[str]:
    rows = list(Task.objects.filter(id__in=(run.id, last.id)).values(*REQUIREMENTS, *RANK))
    return {name for name, value in rows[0].items() if value != rows[-1][name]}


def _let_go(model: type[Work], ids: Sequence[UUID], left: Unsettled) -> None:
    columns = "debounce_key", "sealed_debounce_key", *(("resources", "inherited") if model is Task else ())
    by_id = model.objects.only(*columns).in_bulk(ids)
    runs = _without_rivals(model, [by_id[id] for id in ids], left)
    if not runs:
        return
    rows = model.objects.filter(among("id", [run.id for run in runs]))
    duration = Func("expires_after", template="make_interval(secs => %(expressions)s)", output_field=DurationField())
    rows.filter(expires_after__isnull=False, key=None).update(expires_at=Clock() + duration)
    rejoin([run for run in runs if isinstance(run, Task)])
    if model is Process:
        rows.update(debounce=None, version=F("version") + 1)
        database.after_commit(lambda: wakeups.wake_processes({run.id: 0 for run in runs}))


def _without_rivals(model: type[Work], runs: Sequence[Work], left: Unsettled) -> list[Work]:
    """Callers whose first encryption keys differ can store one key under two digests. Such a run moves to the other."""
    others = debounce_keys.other_forms(runs)
    own = set(database.try_transaction_locks(forms)) if (forms := set().union(*others.values())) else set()
    taken, joined, free = debounce_keys.in_use(model, own), set[UUID | None](), []
    for run in runs:
        if not own.issuperset(its_forms := others.get(run.id, set())) or run.debounce_key in joined:
            left.locked.add(run.debounce_key or run.id)
        elif rivals := its_forms & taken:
            joined.add(min(rivals))
            model.objects.filter(id=run.id).update(debounce_key=min(rivals))
        else:
            free.append(run)
    return free


def _rows(statement: str, *parameters: str | int) -> list[Any]:
    with database.connection().cursor() as cursor:
        cursor.execute(statement, parameters)
        return list(cursor.fetchall())
