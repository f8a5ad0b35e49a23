"""Stalls that no decision could commit itself, and trying stalled processes again."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from uuid import UUID

from django.db.models import Case, F, Value, When
from psycopg.errors import OutOfMemory, QueryCanceled

from orchestrator import sentry
from orchestrator.conf import settings
from orchestrator.engine import endings, wakeups
from orchestrator.engine.endings import cause_of
from orchestrator.engine.halving import Halves
from orchestrator.models import Intent, Message, Process, State
from orchestrator.models.base import Clock, among
from orchestrator.store import database, metrics

logger = logging.getLogger(__name__)

MOST_CRASHES = 3
BATCH = 1000
DIED, OVERRAN, UNSTORABLE = (
    "The program that ran its code died",
    "Its code ran for over",
    "Its decision cannot be stored",
)


def overrun(limit: float) -> str:
    return f"{OVERRAN} {limit:g} s without awaiting. Move the slow part into a task."


def note_crash(id: UUID, *, has_overrun: bool, has_replayed: bool) -> None:
    """A child has died while it decided the process. The cause may lie elsewhere, so a few deaths are forgiven."""
    process = Process.objects.filter(id=id)
    process.update(crashes=F("crashes") + 1)
    if has_overrun:
        stall(id, overrun(settings().decision_timeout), None, can_clean_up=has_replayed)
    elif process.filter(crashes__gte=MOST_CRASHES).exists():
        cause = f"{DIED} {MOST_CRASHES} times in a row, by an exit, a kill or lack of memory."
        stall(id, f"{cause} Deploy a fix, and the process will go on.", None, can_clean_up=has_replayed)


def keeps_failing(id: UUID, error: BaseException) -> bool:
    """A commit that meets a statement timeout, or runs PostgreSQL out of memory, may simply be too large."""
    if not isinstance(error.__cause__, QueryCanceled | OutOfMemory):
        return False
    Process.objects.filter(id=id).update(crashes=F("crashes") + 1)
    return Process.objects.filter(id=id, crashes__gte=MOST_CRASHES).exists()


def stall(
    id: UUID, error: str, exception: BaseException | None, *, can_clean_up: bool, version: int | None = None
) -> None:
    with database.own_transaction():
        process = (
            Process.objects.select_for_update(no_key=True).defer("arguments").filter(id=id, finished_at=None).first()
        )
        if not process or version not in (None, process.version) or process.intent in (Intent.TERMINATE, Intent.RESET):
            return
        before, cancel = process.error, Message.objects.filter(process=id, state="new", kind="cancel")
        # With an error, the next decision takes a cancel first.
        goes_on = not before and can_clean_up and cancel.exists()
        process.write(
            state=process.state if goes_on or process.state == State.PAUSED else State.STALLED,
            due_at=Clock() if goes_on else None,
            error=error,
            error_cause=cause_of(error),
            stalled_at=process.stalled_at or Clock(),
            error_type=endings.type_of(exception) if exception else "Stall",
            traceback=exception and endings.traceback_of(exception),
            can_clean_up=can_clean_up,
            refreshing=False,
        )
    tell(id, process.name, error, exception, before)


def tell(id: UUID, name: str, error: str, exception: BaseException | None, error_before: str | None) -> None:
    metrics.count("stalls")
    with sentry.scope(name, process_id=id) if exception is None else nullcontext():
        if error != error_before:  # each start of a role tries it again
            sentry.report(exception, error, [name, error])
        with sentry.no_events():
            logger.error(
                "Process %s %s has stalled: %s", name, id, error, exc_info=exception, extra={"process_id": str(id)}
            )


def try_stalls_again() -> None:
    """The code that decides them may just have changed. One that is locked or refused stays stalled."""
    stalled = Process.objects.filter(state=State.STALLED).order_by("id")
    state = Case(When(intent=None, then=Value(State.RUNNING)), default=Value(State.STOPPING))

    def reopen(ids: Sequence[UUID]) -> None:
        with database.own_transaction():
            unlocked = stalled.filter(among("id", ids)).select_for_update(skip_locked=True, no_key=True)
            locked = Process.objects.filter(among("id", unlocked.values_list("id", flat=True)))
            locked.update(state=state, due_at=Clock(), version=F("version") + 1)

    page = first = list(stalled.values_list("id", flat=True)[:BATCH])
    while page:
        Halves[UUID](lambda id, error: logger.warning("Process %s stays stalled: %s", id, error), page).work(reopen)
        page = list(stalled.filter(id__gt=page[-1]).values_list("id", flat=True)[:BATCH])
    wakeups.wake_processes(dict.fromkeys(first, 0))  # the sweeper finds the rest
