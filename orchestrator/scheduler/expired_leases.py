"""Ends the leases that are no longer renewed, and their attempts.

Silence is timed on this program's monotonic clock, since the database's may jump.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from django.db import Error
from django.db.models import QuerySet

from orchestrator.engine import endings
from orchestrator.engine.endings import Ending
from orchestrator.engine.halving import is_outage, short_transaction
from orchestrator.models import Attempt, SyncState, Worker
from orchestrator.models.base import Now, seconds_until
from orchestrator.processes.control.stalls import try_stalls_again

logger = logging.getLogger(__name__)

BATCH = 500
WORK_FOR = 0.1
AFTER_AN_OUTAGE = 1.0
"""The time that workers have to record the results which they have kept meanwhile."""


class ExpiredLeases:
    def __init__(self, recover: Callable[[list[Ending]], int]) -> None:
        self._recover = recover
        self._watched: dict[int, tuple[int | None, float]] = {}
        """By lease, the count of its renewals, and when it ends unless that count moves."""
        self._writable_since: float | None = None
        self._after = 0
        """The last attempt of the last page, so that attempts which cannot be ended hide no others."""
        self._page: list[list[Ending]] = []
        """What is left of that page, by the process that ran them. Ending its sessions can take a while."""

    def sweep(self) -> bool:
        since, self._writable_since = self._writable_since, None
        SyncState.objects.update(leases_checked_at=Now())
        self._writable_since = time.monotonic() if since is None else since
        running = Attempt.objects.filter(ended_at=None)
        expired = self._expire(set(running.values_list("worker", flat=True).distinct()))
        self._page = self._page or self._next_page(running.filter(worker__in=expired))
        stop_at = time.monotonic() + WORK_FOR
        while self._page and time.monotonic() < stop_at:
            self._recover(self._page.pop(0))
        # A worker's row stays until its attempts have ended, since its token finds their sessions.
        gone = Worker.objects.filter(expired=True).exclude(id__in=running.values("worker"))
        if sum(_change_alone(id, gone.filter(id=id).delete) for id in gone.values_list("id", flat=True)):
            try_stalls_again()  # it may have had the code that stalled them
        return bool(self._page or self._after)

    def _next_page(self, lost: QuerySet[Attempt]) -> list[list[Ending]]:
        rows = list(lost.filter(id__gt=self._after).order_by("id").values_list("id", "task", "worker", "pid")[:BATCH])
        self._after = rows[-1][0] if len(rows) == BATCH else 0
        by_process = defaultdict(list)
        for fence, task, worker, pid in rows:
            by_process[worker, pid].append(endings.lost("its worker's lease ran out").of(task, fence))
        return list(by_process.values())

    def _expire(self, in_use: set[int]) -> list[int]:
        rows = Worker.objects.values_list(
            "id", "remote_for", "expired", "renewals", "length", seconds_until("expires_at")
        )
        leases = dict.fromkeys(in_use, (None, False, None, None, 0.0)) | {id: tuple(rest) for id, *rest in rows}
        now, watched, expired = time.monotonic(), {}, []
        for id, (remote_for, has_expired, renewals, length, left) in leases.items():
            if remote_for is not None:  # its attempts end by their own timeouts
                continue
            # Without a length, its row is gone or was written by the first release.
            seen, ends = self._watched.get(id, (renewals, now + (length or left)))
            watched[id] = renewals, ends if seen == renewals else now + (length or left)
            is_over = now >= max(watched[id][1], (self._writable_since or 0) + AFTER_AN_OUTAGE)
            unrenewed = Worker.objects.filter(id=id, renewals=renewals or 0)
            if has_expired or (
                is_over and (renewals is None or _change_alone(id, partial(unrenewed.update, expired=True)))
            ):
                expired.append(id)
        self._watched = watched
        return expired


def _change_alone(lease: int, change: Callable[[], object]) -> bool:
    """True if it has changed the row. A row that is locked or refused waits for the next sweep."""
    try:
        with short_transaction():
            return bool(change())
    except Error as error:
        if is_outage(error):
            raise
        logger.info("The lease %s cannot be ended just now: %s", lease, error)
        return False
