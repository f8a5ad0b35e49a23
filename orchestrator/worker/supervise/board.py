"""The memory that a worker, its pool's children and its supervisor share."""

import ctypes
import fcntl
import math
import mmap
import os
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from ctypes import c_bool, c_char, c_double, c_int64
from typing import NamedTuple

from orchestrator.definitions.limits import storable
from orchestrator.definitions.progress import Progress
from orchestrator.engine.endings import Stop
from orchestrator.engine.exchange import Job
from orchestrator.runner import logbook

MESSAGE_BYTES = 1000
MOST_BACKENDS = 256
MOST_SHARED_PROCESSES = 28
LONG_STEP = 0.25
"""An attempt that keeps the event loop for this long is blocking it."""
STUCK = 1.0


class Slots(NamedTuple):
    """How many bodies a worker runs at once."""

    children: int
    io: int = 0
    io_threads: int = 0


class Header(ctypes.Structure):
    _fields_ = [
        ("lease_id", c_int64),
        ("lease_ends", c_double),  # like every time here, on the monotonic clock
        ("draining", c_bool),
        ("forced", c_bool),
        ("forced_at", c_double),
        ("closing", c_bool),
        ("is_too_old", c_bool),
        ("crowds_wanted", c_int64),  # for the ready io_bound tasks: bit 0 for all but suspects, and twice each crowd
        ("pacer", c_int64),  # these three are for `pace.py`
        ("paced_until", c_double),
        ("napping_until", c_double),
    ]


class Slot(ctypes.Structure):
    """One attempt."""

    backend_count: int
    _fields_ = [
        ("fence", c_int64),  # from the beginning of the body until after the finish
        ("in_body", c_bool),
        ("in_hooks", c_bool),
        ("on_a_thread", c_bool),  # these three are for a shared process
        ("is_culprit", c_bool),
        ("title", c_char * 200),
        ("lease_id", c_int64),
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
        self.lease_id, self.stop, self.backend_count = job.lease, 0, 0
        self.has_progress = self.has_log = self.in_hooks = False
        self.started = self.heartbeat = now
        self.timeout = job.timeout or math.inf
        self.heartbeat_timeout = job.heartbeat_timeout or math.inf
        self.total_timeout = job.total_timeout or math.inf
        self.deadline = math.inf if job.time_left is None else now + job.time_left
        self.fence = job.fence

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

    def limit(self) -> float | None:
        """The timeout for which the body was asked to stop."""
        limits = {
            Stop.TIMEOUT: self.timeout,
            Stop.SILENCE: self.heartbeat_timeout,
            Stop.TOTAL_TIMEOUT: self.total_timeout,
        }
        return limits.get(Stop(self.stop))

    def beat(self, fence: int, progress: Progress | None = None) -> None:
        if fence != self.fence:
            return  # from a thread that an earlier body left behind
        self.heartbeat = time.monotonic()
        if progress:
            self.done = progress.done
            self.total = math.nan if progress.total is None else progress.total
            self.message = storable(progress.message[:MESSAGE_BYTES]).encode()[:MESSAGE_BYTES]
            self.has_progress = True

    def show_log(self, fence: int, text: bytes) -> None:
        if fence == self.fence:
            self.log, self.has_log = text, True

    def progress(self) -> Progress | None:
        if not self.has_progress:
            return None
        total = self.total
        message = self.message.decode(errors="ignore")
        return Progress(_number(self.done), None if math.isnan(total) else _number(total), message)


class Post(Slot):
    """One child, with its attempt or its decision. A shared process has slots of its own for its attempts."""

    _fields_ = [
        ("index", c_int64),
        ("pid", c_int64),  # 0 while the post is free
        ("watched", c_bool),
        ("request", c_int64),  # of an exchange, from before it is sent until its jobs have begun or are given up
        ("highest_fence", c_int64),
        ("process", c_char * 36),  # the id of the one that is being decided
        ("deciding_since", c_double),
        ("code_moved_at", c_double),  # 0 unless the process's own code is running
        ("has_replayed", c_bool),
        ("has_overrun", c_bool),
        # The rest is for a shared process.
        ("crowd", c_int64),  # 0 unless it runs suspects
        ("admits", c_bool),
        ("is_strained", c_bool),
        ("slots_used", c_int64),
        ("running", c_int64),
        ("claimed", c_int64),  # those that run, and those that an exchange may be starting
        ("threads_claimed", c_int64),
        ("stops_asked", c_int64),
        ("stepping", c_int64),  # from 1, the slot whose attempt has the event loop
        ("step_began", c_double),
        ("loop_ticked_at", c_double),
        ("thread_ticked_at", c_double),
        ("lag", c_double),
        ("doomed_at", c_double),
    ]

    def loop_is_stuck(self) -> bool:
        return bool(self.running and time.monotonic() > self.loop_ticked_at + STUCK)


class Board:
    """Made before the forks. Its locks are POSIX record locks, which the kernel frees when their process dies."""

    def __init__(self, slots: Slots) -> None:
        # A dead child's post stays taken until its subprocesses are gone, so there are spare ones.
        children, shared = 2 * slots.children + 16, MOST_SHARED_PROCESSES * bool(slots.io)
        posts = Post * (children + shared)
        self._slots_offset = ctypes.sizeof(Header) + ctypes.sizeof(posts)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the worker
        self._file.truncate(self._slots_offset + shared * slots.io * ctypes.sizeof(Slot))  # unused parts take no room
        self._memory = mmap.mmap(self._file.fileno(), 0)
        self._memory.madvise(mmap.MADV_RANDOM)  # reading ahead would bring in each slot's room for a log
        self._slots_of: defaultdict[int, list[Slot]] = defaultdict(list)
        self.token = secrets.token_hex(8)
        self.slots = slots
        self.worker_pid = os.getpid()
        self.header = Header.from_buffer(self._memory)
        self.posts: list[Post] = list(posts.from_buffer(self._memory, ctypes.sizeof(Header)))
        self.child_posts, self.shared_posts = self.posts[:children], self.posts[children:]
        for index, post in enumerate(self.posts):
            post.index = index

    def lease(self) -> int:
        """The id of the worker's lease, or 0 while it has none that it may rely on."""
        lease_id: int = self.header.lease_id
        return lease_id if time.monotonic() < self.header.lease_ends else 0

    def taken(self) -> list[Post]:
        return [post for post in self.posts if post.pid]

    def shared_processes(self) -> list[Post]:
        return [post for post in self.shared_posts if post.pid]

    def is_shared(self, post: Post) -> bool:
        return bool(post.index >= len(self.child_posts))

    def slots_of(self, post: Post) -> Sequence[Slot]:
        """Of a shared process, at least those that it has used so far."""
        if not self.is_shared(post):
            return [post]
        known, first = self._slots_of[post.index], (post.index - len(self.child_posts)) * self.slots.io
        if len(known) < (used := post.slots_used):
            offsets = (self._slots_offset + (first + n) * ctypes.sizeof(Slot) for n in range(len(known), used))
            known = self._slots_of[post.index] = [*known, *(Slot.from_buffer(self._memory, at) for at in offsets)]
        return known

    def attempts(self) -> list[Slot]:
        return [slot for post in self.taken() for slot in self.slots_of(post) if slot.fence]

    def is_overstaying(self, post: Post) -> bool:
        return bool(post.in_body and post.lease_id != self.lease())

    def try_own(self, post: Post) -> bool:
        """A child owns its post for life, so whoever else can own a taken post knows that the child is dead."""
        return _Lock(self._file.fileno(), 2 * post.index, wait=False).take()

    def disown(self, post: Post) -> None:
        _Lock(self._file.fileno(), 2 * post.index, wait=False).free()

    def still(self, post: Post, *, wait: bool) -> AbstractContextManager[bool]:
        """While this is held, the child cannot begin another body in a slot, so a stop never hits the wrong one."""
        return _Lock(self._file.fileno(), 2 * post.index + 1, wait=wait)

    def counting(self) -> AbstractContextManager[bool]:
        """Shared processes take turns to claim the worker's slots."""
        return _Lock(self._file.fileno(), 2 * len(self.posts), wait=True)


class _Lock:
    """Entering it says whether it was had."""

    def __init__(self, file: int, byte: int, *, wait: bool) -> None:
        self._file, self._byte, self._command = file, byte, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)

    def take(self) -> bool:
        try:
            fcntl.lockf(self._file, self._command, 1, self._byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def free(self, *_: object) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._byte)

    __enter__, __exit__ = take, free


def _number(value: float) -> float:
    return int(value) if value.is_integer() else value
