"""An operation over many targets.

The run is itself a task, atomic and polling. So it survives a kill, shows progress and can be canceled,
and each batch commits together with the record of whom it has dealt with.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any
from uuid import UUID

from django.db.models import Count, QuerySet

from orchestrator.definitions import registry
from orchestrator.definitions.definition import InternalDefinition
from orchestrator.definitions.ids import new_id
from orchestrator.engine.enqueue import enqueue
from orchestrator.errors import PollAgain
from orchestrator.line.gate import CONTROL
from orchestrator.models import BulkTarget, Confirmation, Process, Task
from orchestrator.operations import actions, confirmations
from orchestrator.operations.record import By, Effect, record, system_user
from orchestrator.runner.current import current
from orchestrator.store import database

NAME = "orchestrator.bulk"
BATCH = 50
BATCH_OF_TIMERS = 1000
WORK_FOR = 0.25
REST_FOR = 0.05
REST_FOR_LOCKED = 1.0
MOST_CHANGES = 10


@dataclass
class Tally:
    total: int = 0
    applied: int = 0
    refused: int = 0
    notes: Counter[str] = field(default_factory=Counter)
    """What else befalls the applied ones, such as firing at once."""
    refusals: Counter[str] = field(default_factory=Counter)

    changes: list[str] = field(default_factory=list)
    """The first few."""

    def add(self, applied: bool, note: str, count: int = 1) -> None:
        self.applied += count * applied
        self.refused += count * (not applied)
        if note:
            (self.notes if applied else self.refusals)[actions.in_general(note)] += count


def preview(fixed: Confirmation, options: Mapping[str, Any], go_on: Callable[[Tally], bool]) -> Tally:
    """Changes nothing. It stops short if `go_on` says so."""
    action, targets = fixed.action or "", confirmations.targets_of(fixed)
    tally = Tally(total=sum(map(len, targets.values())))
    for model, ids in targets.items():
        for start in range(0, len(ids), _batch(action)):
            batch = list(map(UUID, ids[start : start + _batch(action)]))
            for effect in actions.try_out(action, model, batch, options, fixed.still or {}):
                tally.add(effect.applied, effect.note)
                tally.changes += effect.changes[: MOST_CHANGES - len(tally.changes)]
            if not go_on(tally):
                return tally
    return tally


def start(fixed: Confirmation, by: By, options: Mapping[str, Any]) -> UUID:
    """Returns the task's id."""
    id, total, action = new_id(), 0, fixed.action or ""
    with database.explained(), database.atomic(), database.connection().cursor() as cursor:
        for model, column in confirmations.COLUMNS.items():
            insert = "INSERT INTO orchestrator_bulktarget (bulk_id, is_process, target_id)"
            cursor.execute(
                f"{insert} SELECT %s, %s, unnest(%s::uuid[])", [id, model is Process, getattr(fixed, column)]
            )
            total += cursor.rowcount
        arguments = action, dict(options), str(by.reason), by.actor or system_user(), total, fixed.still
        enqueue({id: DEFINITION.call(replace(DEFINITION.options, queue=CONTROL), arguments, {})}, None)
        record(id, action.replace("-", " "), by, "; ".join([f"in bulk, on {total:,}", *actions.in_words(options)]))
    return id


def tally_of(id: UUID) -> Tally:
    tally = Tally()
    targets = BulkTarget.objects.filter(bulk_id=id)
    for applied, note, count in targets.values_list("applied", "note").annotate(count=Count("*")):
        tally.total += count
        if applied is not None:
            tally.add(applied, note, count)
    return tally


def refusals_of(id: UUID) -> "QuerySet[BulkTarget, tuple[UUID, str]]":
    return BulkTarget.objects.filter(bulk_id=id, applied=False).order_by("target_id").values_list("target_id", "note")


def _run(
    action: str, options: dict[str, Any], reason: str, actor: str, total: int, still: dict[str, Any]
) -> dict[str, int]:
    attempt, rest_at = current(), time.monotonic() + WORK_FOR
    by, saved = By(reason, actor, UUID(attempt.task_id)), attempt.context.get()
    done, after = saved.get("done", 0), saved.get("after")
    targets = BulkTarget.objects.filter(bulk_id=attempt.task_id)
    pending = targets.filter(applied=None).order_by("target_id").values_list("is_process", "target_id")
    while batch := list((pending.filter(target_id__gt=after) if after else pending)[: _batch(action)]):
        effects: list[Effect] = []
        for is_process, run in groupby(batch, key=lambda each: each[0]):
            model, ids = Process if is_process else Task, [id for _, id in run]
            effects += actions.apply_if_matching(action, model, ids, by, options, still, actions.LOCK_WAIT_IN_BULK)
        # A locked target stays pending, and gets another turn after all the others.
        alike = sorted(
            (each.applied, actions.in_general(each.note), each.id) for each in effects if each.note != actions.LOCKED
        )
        for (applied, note), same in groupby(alike, key=lambda each: each[:2]):
            targets.filter(target_id__in=[each[2] for each in same]).update(applied=applied, note=note)
        done, after = done + len(alike), str(batch[-1][1])
        attempt.progress(done, total, action)
        if time.monotonic() > rest_at:
            break
    if pending.exists():
        attempt.context.apply(lambda values: values.update(done=done, after=after if batch else None))
        raise PollAgain(REST_FOR if batch else REST_FOR_LOCKED)
    tally = tally_of(UUID(attempt.task_id))
    return {"applied": tally.applied, "refused": tally.refused}


def _batch(action: str) -> int:
    return BATCH_OF_TIMERS if action == "move-timer" else BATCH


# Retries are for outages, and for conditions that only a newer scheduler can read.
DEFINITION = InternalDefinition(_run, NAME, (), {"atomic": True, "retries": 100, "backoff": 0.05, "crash_retries": 100})
registry.register(DEFINITION, internal=True)
