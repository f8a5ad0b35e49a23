"""Starts the runs of schedules. A tick and its run commit together, on a locked row."""

import json
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from django.db import Error
from django.db.models import Q

from orchestrator.definitions.definition import Call
from orchestrator.definitions.limits import storable
from orchestrator.definitions.schedules import Timetable
from orchestrator.engine import wakeups
from orchestrator.engine.halving import is_lock_wait, short_transaction
from orchestrator.models import Schedule
from orchestrator.operations.schedules import unfinished
from orchestrator.processes.control.starting import start_calls
from orchestrator.scheduler.batches import Batches
from orchestrator.scheduler.own_schedules import OwnSchedules
from orchestrator.store import database, sealing, sql

LOOK_AGAIN_AFTER = timedelta(seconds=0.5)
TIME_TO_CATCH_UP = timedelta(seconds=2)
LATEST = timedelta(minutes=1)
"""A tick that is later than this counts as missed, even if a scheduler was up."""
MOVED = "next_at", "due_at", "last_at", "last_run", "is_backfilling", "skipped"


class Schedules:
    def __init__(self) -> None:
        self._own = OwnSchedules()
        self._batches = Batches("schedules", 200, sized_by=("arguments", "captured"), on_refusal=_show_refusal)
        self._swept_at: datetime | None = None
        self._up_since: datetime | None = None
        self._has_ticked = False

    def sweep(self) -> bool:
        now, horizon = database.now(), timedelta(seconds=wakeups.horizon())
        if not (self._up_since and self._swept_at and now < self._swept_at + horizon):
            self._up_since = now
        self._swept_at = now
        ours = Q(entry__isnull=False) | Q(name__in=self._own.keep_stored(now))
        waiting = Schedule.objects.filter(ours, due_at__isnull=False).order_by("due_at")
        due_at, more, self._has_ticked = waiting.values_list("due_at", flat=True).first(), False, False
        if due_at and due_at <= now:
            tick = partial(self._tick, now=now, missed_before=max(self._up_since - horizon, now - LATEST))
            more = self._batches.sweep(waiting.filter(due_at__lte=now), tick)
            due_at = waiting.filter(due_at__gt=now).values_list("due_at", flat=True).first()
        if due_at:
            wakeups.sweep_in(wakeups.SCHEDULES, (due_at - now).total_seconds())
        return more or self._has_ticked  # a tick that was made up for may have another behind it

    def _tick(self, rows: list[Schedule], now: datetime, missed_before: datetime) -> None:
        running = unfinished(row.last_run for row in rows)
        starting: defaultdict[str | None, list[tuple[Schedule, Call]]] = defaultdict(list)
        for row in rows:
            try:
                arguments, captured = sealing.unseal(row.arguments), sealing.unseal(row.captured)
                timetable = Timetable(row.name, row.entry, arguments) if row.entry else self._own[row.name]
                if tick := _move_on(row, timetable, now, missed_before, row.last_run in running):
                    starting[captured].append((row, timetable.call(tick)))
                row.error = None
            except Exception as error:  # the tick stays, for a scheduler with other code
                row.error, lateness = storable(str(error), 2000), now - (row.next_at or now)
                row.due_at = now + min(LOOK_AGAIN_AFTER + lateness / 10, LATEST)
        for captured, runs in starting.items():
            for (row, _), started in zip(runs, start_calls([call for _, call in runs], captured), strict=True):
                row.last_run, row.last_at, row.is_backfilling = started.id, now, False
        changes = {
            str(row.id): {name: getattr(row, name) for name in MOVED} | {"error": sealing.seal(row.error)}
            for row in rows
        }
        sql.call("move_schedules", json.dumps(changes, default=str))
        self._has_ticked = True


def _show_refusal(id: UUID, error: Exception) -> None:
    """In `status`, `health` and the admin, until a tick succeeds. A wait for a lock is no fault of the schedule's."""
    if not is_lock_wait(error):
        with suppress(Error), short_transaction():
            Schedule.objects.filter(id=id).update(error=storable(str(error), 2000))


def _move_on(
    row: Schedule, timetable: Timetable, now: datetime, missed_before: datetime, is_running: bool
) -> datetime | None:
    """Returns the tick to run, if any."""
    tick, is_blocked = row.next_at or now, is_running and not timetable.overlap
    # Ticks that a scheduler makes up for come close together, through no fault of the runs.
    is_catching_up = row.last_at and max(timetable.due_at(tick) or tick, now - TIME_TO_CATCH_UP) < row.last_at
    if is_blocked and (timetable.missed == "all" or row.is_backfilling or is_catching_up):
        row.due_at = now + LOOK_AGAIN_AFTER  # its turn comes when that run has ended
        return None
    is_missed = (timetable.due_at(tick) or tick) < missed_before and timetable.missed != "all"
    if is_missed:
        tick = timetable.latest_tick(tick, now)
        is_missed = (timetable.due_at(tick) or tick) < missed_before
    row.next_at = timetable.tick_after(tick)
    row.due_at = timetable.due_at(row.next_at)
    is_skipped = is_blocked or (is_missed and timetable.missed == "none")
    row.skipped += is_skipped
    return None if is_skipped else tick
