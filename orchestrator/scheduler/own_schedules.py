"""Keeps a row for each entry of the SCHEDULES setting, though schedulers may disagree in a rolling deploy.

A scheduler that starts sets its timings. The others leave those rows to it for as long as it keeps saying that it
has seen them.
"""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from django.db.models import QuerySet

from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.definitions.limits import storable
from orchestrator.definitions.schedules import Timetable
from orchestrator.engine import wakeups
from orchestrator.engine.halving import Halves, is_lock_wait, short_transaction
from orchestrator.models import Schedule

logger = logging.getLogger(__name__)

SAY_EVERY = timedelta(seconds=2)
TAKEN_OVER_AFTER = timedelta(seconds=8)
FORGOTTEN_AFTER = timedelta(minutes=1)
UNKNOWN = "Its task is not in the code of the scheduler that started last."


class OwnSchedules(dict[str, Timetable]):
    def __init__(self) -> None:
        self._errors: dict[str, str] = {}
        self._started_at: datetime | None = None
        self._refused: set[str] = set()
        for name, entry in settings().schedules.items():
            try:
                self[name] = Timetable(name, entry)
            except ValueError as error:
                logger.error("%s", error)
                self._errors[storable(name, 500)] = storable(str(error))
        self._unclaimed = {*self, *self._errors}
        """Those whose rows this scheduler has yet to set for the first time."""

    def keep_stored(self, now: datetime) -> list[str]:
        """Returns the names of those that this scheduler should run."""
        stored = Schedule.objects.filter(entry__isnull=True)
        rows = {row.name: row for row in stored.only("name", "timing", "seen_at", "error")}
        is_starting, started_at = self._started_at is None, self._started_at or now
        silence = {name: now - (row.seen_at or now - FORGOTTEN_AFTER) for name, row in rows.items()}
        ours, to_store = [], []
        for name in (*self, *self._errors):
            row = rows.get(name)
            is_same = row and row.error == self._errors.get(name) and (row.error or row.timing == self[name].timing)
            if name in self._unclaimed or not (is_same or silence.get(name, TAKEN_OVER_AFTER) < TAKEN_OVER_AFTER):
                to_store.append(name)
            elif is_same and name in self:
                ours.append(name)
        self._each(to_store, lambda names: ours.extend(self._store(names[0], now)), alone=True)
        if any(silence.get(name, timedelta()) >= SAY_EVERY for name in ours):
            self._each(ours, lambda names: _unlocked(stored.filter(name__in=names)).update(seen_at=now))
        if now >= started_at + FORGOTTEN_AFTER:
            gone = [
                name for name in rows.keys() - self.keys() - self._errors.keys() if silence[name] >= FORGOTTEN_AFTER
            ]
            self._each(gone, lambda names: _unlocked(stored.filter(name__in=names)).delete())
        if is_starting:
            self._mark_unknown_tasks()
        self._started_at = started_at
        return ours

    def _store(self, name: str, now: datetime) -> list[str]:
        """Returns the name if its schedule can now be run."""
        row = Schedule.objects.select_for_update().get_or_create(name=name)[0]
        if name in self:
            _set_timing(row, self[name], now, is_starting=name in self._unclaimed)
        row.entry, row.error = None, self._errors.get(name)
        row.save(using=settings().database)
        self._unclaimed.discard(name)
        return [name] * (name in self)

    def _mark_unknown_tasks(self) -> None:
        made = Schedule.objects.filter(entry__isnull=False)
        wrong = made.filter(error__isnull=False, task__in=registry.names()).values_list("name", "error")
        known = [name for name, error in wrong if error == UNKNOWN]
        unknown = list(made.filter(error=None).exclude(task__in=registry.names()).values_list("name", flat=True))
        self._each(known, lambda names: _unlocked(made.filter(name__in=names)).update(error=None))
        self._each(unknown, lambda names: _unlocked(made.filter(name__in=names)).update(error=UNKNOWN))

    def _each(self, names: list[str], act: Callable[[Sequence[str]], object], *, alone: bool = False) -> None:
        """A row that is locked or refused holds up no other."""

        def in_transaction(some: Sequence[str]) -> None:
            with short_transaction():
                act(some)

        Halves(self._refuse, *([[name] for name in names] if alone else [names])).work(in_transaction)

    def _refuse(self, name: str, error: Exception) -> None:
        if name not in self._refused and not is_lock_wait(error):
            self._refused.add(name)
            logger.error("The schedule %s cannot be stored: %s", name, error)


def _unlocked(rows: QuerySet[Schedule]) -> QuerySet[Schedule]:
    return Schedule.objects.filter(id__in=list(rows.select_for_update(skip_locked=True).values_list("id", flat=True)))


def _set_timing(row: Schedule, timetable: Timetable, now: datetime, *, is_starting: bool) -> None:
    is_just_due = row.next_at and timedelta() <= now - row.next_at <= timedelta(seconds=wakeups.horizon())
    if row.timing != timetable.timing and not is_just_due:
        # Taking over from a scheduler that has gone, it owes the ticks since then.
        row.next_at = timetable.tick_after(now if is_starting else max(filter(None, [row.seen_at or now, row.last_at])))
    row.due_at = None if row.paused else timetable.due_at(row.next_at)
    row.task, row.timing, row.seen_at = timetable.task, timetable.timing, now
    row.arguments = row.captured = None
