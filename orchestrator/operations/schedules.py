"""Operations on a schedule."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator import database
from orchestrator.conf import settings
from orchestrator.definitions.schedules import Timetable
from orchestrator.errors import InvalidState
from orchestrator.models import Schedule
from orchestrator.operations.record import By, record
from orchestrator.sweepers.schedules import is_running, start_run


def set_paused(name: str, by: By, paused: bool) -> None:
    """Ticks that pass while it is paused are not made up for."""
    with _operation(name, "pause schedule" if paused else "resume schedule", by) as row:
        if row.paused == paused:
            raise InvalidState(f"The schedule {name} is {'paused already' if paused else 'not paused'}.")
        row.paused = paused


def trigger(name: str, by: By) -> None:
    with _operation(name, "trigger schedule", by) as row:
        try:
            timetable = Timetable(name, settings().schedules.get(name))
        except ValueError as error:
            raise InvalidState(str(error)) from None
        if not timetable.overlap and is_running(row):
            raise InvalidState(f"The last run of {name} has not ended.")
        start_run(row, timetable, database.now())


@contextmanager
def _operation(name: str, action: str, by: By) -> Iterator[Schedule]:
    with database.atomic():
        row = Schedule.objects.select_for_update().get(name=name)
        yield row
        row.save(using=settings().database)
        record(row.id, action, by, name)
