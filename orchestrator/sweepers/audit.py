"""Slowly goes round both sides, for what the mark cannot show: stale entries and evicted keys."""

from contextlib import suppress

from orchestrator.claims import repair
from orchestrator.errors import StaleWrite
from orchestrator.models import SyncState, Ticket
from orchestrator.redis_link import link
from orchestrator.sweepers.sync import start_rebuild

WINDOW = 100


class Audit:
    def __init__(self) -> None:
        self._gate_cursor = 0
        self._last_ticket = 0

    def sweep(self) -> bool:
        self._check_line()
        self._gate_cursor, numbers = link().gate.scan(self._gate_cursor, WINDOW)
        return len(repair.release_gone(numbers)) > WINDOW // 4

    def _check_line(self) -> None:
        window = Ticket.objects.filter(number__gt=self._last_ticket).order_by("number")[:WINDOW]
        synced = dict(window.values_list("number", "synced"))
        self._last_ticket = max(synced) if len(synced) == WINDOW else 0
        if repair.reconcile([number for number in synced if synced[number]]):
            state = SyncState.load()
            if state.rebuilt_up_to is None:
                with suppress(StaleWrite):
                    start_rebuild(state)
