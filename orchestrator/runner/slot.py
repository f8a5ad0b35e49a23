"""The record of one attempt, in the memory that its host shares with the supervisor."""

import ctypes
import math
import time
from ctypes import c_bool, c_char, c_double, c_int64

from orchestrator.definitions.limits import storable
from orchestrator.definitions.progress import Progress
from orchestrator.engine import endings
from orchestrator.engine.endings import Ending, Stop
from orchestrator.engine.exchange import Job
from orchestrator.runner import logbook

MESSAGE_BYTES = 1000
MOST_BACKENDS = 256


class Slot(ctypes.Structure):
    """Its times are on the monotonic clock."""

    number: int
    """Among its host's, from 1."""
    backend_count: int
    _fields_ = [
        ("fence", c_int64),  # from the start until after the finish
        ("is_supervised", c_bool),  # the body, or something else that can be stopped, is running
        ("has_committed", c_bool),  # what is running is the `on_commit` hooks of an atomic body
        ("on_a_thread", c_bool),
        ("is_culprit", c_bool),
        ("title", c_char * 200),
        ("started", c_double),
        ("timeout", c_double),
        ("heartbeat_timeout", c_double),
        ("total_timeout", c_double),
        ("deadline", c_double),
        ("stop", c_int64),
        ("asked_at", c_double),
        ("heartbeat", c_double),
        ("has_progress", c_bool),
        ("has_log", c_bool),
        ("backend_count", c_int64),
        ("done", c_double),
        ("total", c_double),
        ("message", c_char * MESSAGE_BYTES),
        ("backend_pids", c_int64 * MOST_BACKENDS),
        ("backends_seen", c_double * MOST_BACKENDS),
        ("log", c_char * logbook.ROOM),
    ]

    def begin(self, job: Job, now: float) -> None:
        self.stop = self.backend_count = 0
        self.has_progress = self.has_log = self.has_committed = self.is_culprit = False
        self.started = self.heartbeat = now
        self.timeout = job.timeout or math.inf
        self.heartbeat_timeout = job.heartbeat_timeout or math.inf
        self.total_timeout = job.total_timeout or math.inf
        self.deadline = math.inf if job.time_left is None else now + job.time_left
        self.title, self.fence = f"{job.name[:150]} {job.task}".encode()[-200:], job.fence

    def stopped(self) -> Ending:
        """The ending of an attempt that was stopped, or whose process died."""
        limits = {
            Stop.TIMEOUT: self.timeout,
            Stop.SILENCE: self.heartbeat_timeout,
            Stop.TOTAL_TIMEOUT: self.total_timeout,
        }
        return endings.stopped(Stop(self.stop), limits.get(Stop(self.stop)))

    def note_backend(self, pid: int) -> None:
        """When they are too many, the first half stays and the second has the latest."""
        count, half = self.backend_count, MOST_BACKENDS // 2
        if 0 < count <= MOST_BACKENDS and self.backend_pids[count - 1] == pid:
            return
        index = count if count < MOST_BACKENDS else half + count % half
        self.backend_pids[index], self.backends_seen[index] = pid, time.monotonic()
        self.backend_count = count + 1

    def backends(self) -> tuple[tuple[int, float], ...]:
        """The PostgreSQL processes that have served the body, and when."""
        count = min(self.backend_count, MOST_BACKENDS)
        return tuple(zip(self.backend_pids[:count], self.backends_seen[:count], strict=True))

    def report(self, progress: Progress) -> None:
        self.done = progress.done
        self.total = math.nan if progress.total is None else progress.total
        self.message = storable(progress.message[:MESSAGE_BYTES]).encode()[:MESSAGE_BYTES]
        self.has_progress = True

    def progress(self) -> Progress | None:
        if not self.has_progress:
            return None
        total = None if math.isnan(self.total) else _number(self.total)
        return Progress(_number(self.done), total, self.message.decode(errors="ignore"))

    def logged(self) -> str | None:
        return self.log.decode(errors="replace") if self.has_log else None


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value
