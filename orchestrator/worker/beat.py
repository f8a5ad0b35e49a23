"""Celery beat, which runs the sweepers in its own process.

No message carries a sweep, so none can pile up or wait behind busy workers, and leases expire
while Redis is away.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery, beat
from django.db import Error, reset_queries
from redis import RedisError

from orchestrator import database
from orchestrator.conf import settings
from orchestrator.execution import wakeups
from orchestrator.sweepers import (
    alarms,
    due_tasks,
    expired_leases,
    lost_doorbells,
    overdue_picks,
    retention,
    schedules,
    statistics,
    sync,
    total_timeouts,
)
from orchestrator.sweepers.audit import Audit
from orchestrator.sweepers.cycles import Cycles
from orchestrator.sweepers.undecided import Undecided

logger = logging.getLogger(__name__)

Sweep = Callable[[], bool]
OWN_PACE = {"statistics": statistics.EVERY, "retention": retention.EVERY}


class Lane:
    """A thread, and so a database connection, on which some duties take turns. Each is queued once at most."""

    def __init__(self, name: str, duties: dict[str, Sweep]) -> None:
        self.duties = duties
        self._thread = ThreadPoolExecutor(1, f"orchestrator-{name}")
        self._queued: set[str] = set()
        self._failing: set[str] = set()

    def request(self, duty: str) -> None:
        if duty not in self._queued:
            self._queued.add(duty)
            self._thread.submit(self._take_turn, duty)

    def repeat(self, duty: str, pause: float) -> None:
        while True:
            if not self._run(duty):
                time.sleep(pause)

    def _take_turn(self, duty: str) -> None:
        self._queued.discard(duty)
        if self._run(duty):
            self.request(duty)
        reset_queries()

    def _run(self, duty: str) -> bool:
        try:
            more = self.duties[duty]()
        except Exception as error:
            if duty not in self._failing:
                is_outage = isinstance(error, Error | RedisError)
                logger.warning("The sweep of %s must wait: %s", duty, error, exc_info=not is_outage)
            self._failing.add(duty)
            database.discard_connection()
            return False
        self._failing.discard(duty)
        return more


def run_beat(app: Celery) -> None:
    clock = Lane(
        "clock",
        {
            wakeups.DUE_TASKS: due_tasks.sweep,
            schedules.DUTY: schedules.Schedules().sweep,
            "undecided processes": Undecided().sweep,
            "expired leases": expired_leases.sweep,
            "total timeouts": total_timeouts.sweep,
        },
    )
    gate = Lane(
        "gate",
        {
            "unsynced tickets": sync.sweep,
            "overdue picks": overdue_picks.sweep,
            "lost doorbells": lost_doorbells.sweep,
            "stale entries": Audit().sweep,
            "cycles": Cycles().sweep,
            "statistics": statistics.sweep,
            "retention": retention.sweep,
        },
    )
    lanes = {duty: lane for lane in (clock, gate) for duty in lane.duties}

    class InProcess(beat.Scheduler):
        producer: Any = None

        def setup_schedule(self) -> None:
            for duty, lane in lanes.items():
                every = OWN_PACE.get(duty, settings().sweep_interval)
                self.add(name=duty, task=duty, schedule=every)
                lane.request(duty)

        def apply_entry(self, entry: Any, producer: Any = None) -> None:
            lanes[entry.name].request(entry.name)

        def adjust(self, n: float, drift: float = 0) -> float:
            return n  # beat would wake 10 ms early and spin

    # Twenty times a second is too often for beat, which goes through all its entries each time.
    fast = Lane("alarms", {"alarms": lambda: alarms.sweep(clock.request)})
    threading.Thread(target=fast.repeat, args=("alarms", alarms.EVERY), name="orchestrator-alarms", daemon=True).start()
    beat.Service(app, scheduler_cls=InProcess).start()
