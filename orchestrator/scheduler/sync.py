"""Enters tickets that the gate may not know, and rebuilds the gate when Redis has lost data."""

import logging
from collections.abc import Callable, Sequence

from locking.gate import ROOM_WHEN_FULL
from orchestrator.engine.halving import Halves
from orchestrator.errors import StaleWrite
from orchestrator.line.repair import reconcile
from orchestrator.models import Departure, Era, SyncState, Ticket
from orchestrator.models.base import Clock, among
from orchestrator.store import database, metrics
from orchestrator.store.redis_link import link

logger = logging.getLogger(__name__)

BATCH = 1000
TIME_FOR_REFUSALS = 0.5
# Far above any mark that a scheduler raised but did not live to commit.
MARK_LEAP = 1_000_000


class Sync:
    def __init__(self) -> None:
        self._after = 0
        """Each batch goes on behind the tickets that the last one left unsynced, as when Redis is full."""

    def sweep(self) -> bool:
        state, era = SyncState.load(), Era.objects.values_list("number", flat=True).first() or 0
        try:
            if state.era != era:
                logger.warning("PostgreSQL was restored or has failed over, so the gate may be ahead of it.")
                link().gate.forget_all()
                start_rebuild(state, era=era)
            elif not state.mark or link().gate.mark() < state.mark:
                start_rebuild(state)
            more = self._sync(state)
        except StaleWrite:
            more = False  # another scheduler is at it
        SyncState.objects.update(synced_at=Clock())
        return more

    def _sync(self, state: SyncState) -> bool:
        numbers = Ticket.objects.order_by("number").values_list("number", flat=True)
        rows = numbers.filter(synced=False, number__gt=self._after).values_list(
            "number", "place", "holding", "ready_at"
        )[:BATCH]
        fresh = [number for number, *_ in rows]
        old = [] if state.rebuilt_up_to is None else list(numbers.filter(number__gt=state.rebuilt_up_to)[:BATCH])
        gone = list(Departure.objects.values_list("number", flat=True)[:BATCH])
        self._after = 0
        if not fresh and not gone and state.rebuilt_up_to is None:
            return False

        # The mark rises on both sides of the batch, so a loss or a rollback at any point leaves it too low.
        mark = link().gate.raise_mark(state.mark)
        if mark:
            # Most were entered by their callers. Since then a ticket can only have begun to hold, or been moved.
            changed = (number for number, place, holding, ready_at in rows if holding or ready_at or place != number)
            lacked, left_out = reconcile({*old, *changed, *link().gate.missing(fresh)}, ROOM_WHEN_FULL)
            link().gate.release(gone)
            metrics.count("repairs", len(lacked))
            mark = link().gate.raise_mark(mark)
        if not mark:
            return True

        with database.own_transaction():
            state.write(mark=mark, rebuilt_up_to=old[-1] if len(old) == BATCH else None)
            if unsynced := left_out.difference(fresh):
                Ticket.objects.filter(number__in=unsynced).update(synced=False)
        # Only after the mark, which would show their loss.
        flagged, forgotten = _each(sorted(set(fresh) - left_out), _flag), _each(gone, _forget)
        if len(fresh) == BATCH and flagged < BATCH:
            self._after = fresh[-1]
        return (len(gone) == BATCH and forgotten > 0) or len(fresh) == BATCH or state.rebuilt_up_to is not None


def _each(numbers: list[int], change: Callable[[Sequence[int]], int]) -> int:
    """Returns how many rows it has changed. One that PostgreSQL refuses is left for the next sweep."""
    counts: list[int] = []
    halves = Halves[int](lambda number, error: logger.info("Ticket %s stays unsynced: %s", number, error), numbers)
    halves.work(lambda some: counts.append(change(some)), TIME_FOR_REFUSALS)
    return sum(counts)


def _flag(numbers: Sequence[int]) -> int:
    with database.own_transaction():
        # Whoever has a ticket locked has its task too, and must not be waited for.
        unlocked = Ticket.objects.select_for_update(skip_locked=True).filter(among("number", numbers), synced=False)
        # Not as a subquery: with statistics from an empty line, the planner would repeat it for every ticket.
        return Ticket.objects.filter(among("number", unlocked.values_list("number", flat=True))).update(synced=True)


def _forget(numbers: Sequence[int]) -> int:
    with database.own_transaction():
        return Departure.objects.filter(among("number", numbers)).delete()[0]


def start_rebuild(state: SyncState, **changes: int) -> None:
    if state.mark:
        logger.warning("Redis is new, or has lost data. Rebuilding the gate from PostgreSQL.")
    state.write(
        mark=max(state.mark, link().gate.mark()) + MARK_LEAP, rebuilt_up_to=0, rebuilds=state.rebuilds + 1, **changes
    )
    link().gate.set_mark(state.mark)
