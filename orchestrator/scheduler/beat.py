"""Runs the sweepers. No message carries a sweep, so none waits behind busy workers, or for Redis."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import Error, reset_queries
from redis import RedisError

from orchestrator import background
from orchestrator.conf import settings
from orchestrator.engine import unwatched_ends, wakeups
from orchestrator.engine.exchange import Verdict
from orchestrator.runner.notifier import Notifier
from orchestrator.scheduler import (
    alarms,
    debounced_calls,
    due_tasks,
    expired_work,
    orphaned_files,
    overdue_picks,
    remote_timeouts,
    retention,
    schedules,
    statistics,
    total_timeouts,
)
from orchestrator.scheduler.audit import Audit
from orchestrator.scheduler.cycles import Cycles
from orchestrator.scheduler.expired_leases import ExpiredLeases
from orchestrator.scheduler.sync import Sync
from orchestrator.scheduler.undecided import Undecided
from orchestrator.store import database

logger = logging.getLogger(__name__)

Sweep = Callable[[], bool]
OWN_PACE = {
    "alarms": alarms.EVERY,
    "statistics": statistics.EVERY,
    "retention": retention.EVERY,
    "orphaned files": orphaned_files.EVERY,
}


class Lane:
    """A thread, and so a database connection, on which some duties take turns, each when it is due."""

    def __init__(self, duties: dict[str, Sweep]) -> None:
        self._duties = duties
        self._due = dict.fromkeys(duties, 0.0)
        self._is_asked = threading.Event()
        self._failing: set[str] = set()

    def request(self, duty: str) -> None:
        if duty in self._due:
            self._due[duty] = min(self._due[duty], time.monotonic())
            self._is_asked.set()

    def run(self) -> None:
        while True:
            self._is_asked.clear()
            duty = min(self._due, key=self._due.__getitem__)
            if not self._is_asked.wait(self._due[duty] - time.monotonic()):
                self._due[duty] = time.monotonic() + OWN_PACE.get(duty, settings().sweep_interval)
                self._sweep(duty)

    def _sweep(self, duty: str) -> None:
        try:
            if self._duties[duty]():
                self.request(duty)
            self._failing.discard(duty)
        except Exception as error:
            if duty not in self._failing:
                is_outage = isinstance(error, Error | RedisError)
                logger.warning("The sweep of %s must wait: %s", duty, error, exc_info=not is_outage)
            self._failing.add(duty)
            database.discard_connection()
        reset_queries()


def run_beat(on_end: Callable[[Verdict], None]) -> None:
    """`on_end` is for the attempts and tasks that no worker has seen end."""

    def tell_of_unwatched_ends() -> bool:
        for each in (taken := unwatched_ends.take()):
            on_end(Verdict(**each))
        return len(taken) == unwatched_ends.BATCH

    notifier = Notifier(on_end)
    clock: dict[str, Sweep] = {
        wakeups.DUE_TASKS: due_tasks.sweep,
        wakeups.EXPIRED_WORK: expired_work.sweep,
        wakeups.SCHEDULES: schedules.Schedules().sweep,
        "undecided processes": Undecided().sweep,
        "expired leases": ExpiredLeases(notifier.recover).sweep,
        "remote timeouts": remote_timeouts.RemoteTimeouts(notifier.recover).sweep,
        wakeups.UNWATCHED_ENDS: tell_of_unwatched_ends,
        "total timeouts": total_timeouts.sweep,
    }
    gate: dict[str, Sweep] = {
        "unsynced tickets": Sync().sweep,
        "overdue picks": overdue_picks.sweep,
        "stale entries": Audit().sweep,
    }
    # These can take seconds, which neither a timer nor a rebuild of the gate may wait for.
    housekeeping: dict[str, Sweep] = {
        "cycles": Cycles().sweep,
        "statistics": statistics.sweep,
        "retention": retention.Retention().sweep,
    }
    # A flood of debounced calls keeps its lane busy.
    lanes = [Lane(clock), Lane({wakeups.DEBOUNCED_CALLS: debounced_calls.sweep}), Lane(gate), Lane(housekeeping)]
    if settings().payload_storage:  # a storage can hang for minutes
        lanes.append(Lane({"orphaned files": orphaned_files.OrphanedFiles().sweep}))
    for lane in lanes:
        background.start("sweepers", lane.run)

    def request(duty: str) -> None:
        for lane in lanes:
            lane.request(duty)

    Lane({"alarms": lambda: alarms.sweep(request)}).run()
