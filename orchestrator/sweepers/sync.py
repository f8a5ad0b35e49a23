"""Enters tickets that the gate may not know, and rebuilds the gate when Redis has lost data."""

import logging

from orchestrator import database, metrics
from orchestrator.claims.repair import reconcile
from orchestrator.errors import StaleWrite
from orchestrator.models import Departure, SyncState, Ticket
from orchestrator.models.base import Clock
from orchestrator.redis_link import link

logger = logging.getLogger(__name__)

BATCH = 1000
# Far above any mark that a scheduler raised but did not live to commit.
MARK_LEAP = 1_000_000


def sweep() -> bool:
    state = SyncState.load()
    try:
        if not state.mark or link().gate.mark() < state.mark:
            start_rebuild(state)
        more = _sync(state)
    except StaleWrite:
        more = False  # another scheduler is at it
    SyncState.objects.update(synced_at=Clock())
    return more


def start_rebuild(state: SyncState) -> None:
    if state.mark:
        logger.warning("Redis is new, or has lost data. Rebuilding the gate from PostgreSQL.")
    state.write(mark=max(state.mark, link().gate.mark()) + MARK_LEAP, rebuilt_up_to=0, rebuilds=state.rebuilds + 1)
    link().gate.set_mark(state.mark)


def _sync(state: SyncState) -> bool:
    numbers = Ticket.objects.order_by("number").values_list("number", flat=True)
    rows = numbers.filter(synced=False).values_list("number", "place", "holding")[:BATCH]
    fresh = [number for number, _, _ in rows]
    old = [] if state.rebuilt_up_to is None else list(numbers.filter(number__gt=state.rebuilt_up_to)[:BATCH])
    gone = list(Departure.objects.values_list("number", flat=True)[:BATCH])
    if not fresh and not gone and state.rebuilt_up_to is None:
        return False

    # The mark rises on both sides of the batch, so a loss or a rollback at any point leaves it too low.
    mark = link().gate.raise_mark(state.mark)
    if mark:
        # Most were entered by their callers. Since then a ticket can only have begun to hold, or been moved ahead.
        changed = (number for number, place, holding in rows if holding or place != number)
        metrics.count("repairs", len(reconcile({*old, *gone, *changed, *link().gate.missing(fresh)})))
        mark = link().gate.raise_mark(mark)
    if not mark:
        return True

    with database.own_transaction():
        state.write(mark=mark, rebuilt_up_to=old[-1] if len(old) == BATCH else None)
        # Whoever has a ticket locked has its task too, and must not be waited for.
        unlocked = Ticket.objects.select_for_update(skip_locked=True).filter(number__in=fresh, synced=False)
        # Not as a subquery: with statistics from an empty line, the planner would repeat it for every ticket.
        flagged = Ticket.objects.filter(number__in=list(unlocked.values_list("number", flat=True))).update(synced=True)
        Departure.objects.filter(number__in=gone).delete()
    return len(gone) == BATCH or (len(fresh) == BATCH and flagged > 0) or state.rebuilt_up_to is not None
