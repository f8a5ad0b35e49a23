"""Ends the attempts of remote tasks whose time has run out, and forgets remote workers that have long been silent.

Conductor's clients stop their heartbeats before they report, and repeat a report that failed after 10, 20 and 30 s.
"""

import time
from collections.abc import Callable
from datetime import timedelta

from django.db.models import Case, Exists, F, OuterRef, Q, Value, When
from django.db.models.functions import Coalesce

from orchestrator.engine import endings
from orchestrator.engine.endings import Ending, Stop
from orchestrator.models import Attempt, Heartbeat, Worker
from orchestrator.models.base import Now, seconds_until
from orchestrator.store.redis_link import link

BATCH = 500
FORGOTTEN_AFTER = timedelta(minutes=10)
TIME_TO_REPEAT = 13.0
"""From when a heartbeat is due until a report that failed just then has come again."""
SHORTEST_FOR_CLIENTS, LEAST_SILENCE = 4.0, 15.0
"""A `heartbeat_timeout` between these counts as the latter, which has room for one heartbeat and one repeat."""
LONGEST_PAUSE = 35
"""From a refused report to its repeat, at most."""
LONGEST_REPRIEVE = 65.0
"""By then a client has given up. Without it, one web server that stays cut off would stop all timeouts."""


def note_refused_report() -> None:
    """An outage has kept a report away. Nobody can tell whose, so all late attempts get a reprieve."""
    link().tolerate(lambda: link().client.set(_refusal_key(), 1, LONGEST_PAUSE))


class RemoteTimeouts:
    def __init__(self, recover: Callable[[list[Ending]], int]) -> None:
        self._recover = recover
        self._late_since: dict[int, float] = {}
        """By fence, on this program's clock."""
        self._after = 0
        """The last attempt of the last page, so that attempts which cannot be ended hide no others."""

    def sweep(self) -> bool:
        workers = Worker.objects.filter(remote_for__isnull=False)
        if not (ids := list(workers.values_list("id", flat=True))):
            return False
        if ends := self._next_page(ids):
            self._recover(ends)
            ended = Attempt.objects.filter(id__in=[each.fence or 0 for each in ends], ended_at__isnull=False)
            Heartbeat.objects.filter(attempt__in=ended.values("id")).delete()
        is_busy = Exists(Attempt.objects.filter(worker=OuterRef("id"), ended_at=None))
        workers.filter(~is_busy, expires_at__lt=Now() - FORGOTTEN_AFTER).delete()
        return bool(self._after)

    def _next_page(self, workers: list[int]) -> list[Ending]:
        """Of the late attempts, without those that have a reprieve."""
        now, after, page = time.monotonic(), self._after, _late_attempts(workers, self._after)
        self._after = max(page) if len(page) == BATCH else 0
        on_other_pages = {
            fence: at for fence, at in self._late_since.items() if fence <= after or 0 < self._after < fence
        }
        self._late_since = on_other_pages | {fence: self._late_since.get(fence, now) for fence in page}
        reprieve = LONGEST_REPRIEVE if page and _was_report_refused() else 0
        return [ending for fence, ending in page.items() if now >= self._late_since[fence] + reprieve]


def _late_attempts(workers: list[int], after: int) -> dict[int, Ending]:
    is_short = Q(task__heartbeat_timeout__range=(SHORTEST_FOR_CLIENTS, LEAST_SILENCE))
    running = Attempt.objects.filter(worker__in=workers, ended_at=None, id__gt=after).annotate(
        age=-seconds_until("started_at"),
        silence=Coalesce(-seconds_until("heartbeat__at"), "age"),
        allowed=Case(When(is_short, then=Value(LEAST_SILENCE)), default="task__heartbeat_timeout"),
    )
    late = running.filter(Q(age__gte=F("task__timeout")) | Q(silence__gte=F("allowed"))).order_by("id")
    columns = "task", "id", "age", "task__timeout", "task__heartbeat_timeout", "heartbeat__log"
    ends = {}
    for task, fence, age, timeout, heartbeat_timeout, log in late.values_list(*columns)[:BATCH]:
        cause = (Stop.TIMEOUT, timeout) if timeout and age >= timeout else (Stop.SILENCE, heartbeat_timeout)
        ends[fence] = endings.stopped(*cause).of(task, fence)
        ends[fence].log = log
    return ends


def _was_report_refused() -> bool:
    found = link().tolerate(lambda: link().client.exists(_refusal_key()))
    return bool(found)


def _refusal_key() -> str:
    return f"{link().prefix}report-refused"
