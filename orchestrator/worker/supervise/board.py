"""The memory that a worker, its pool's children and its supervisor share."""

import ctypes
import fcntl
import mmap
import os
import secrets
import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from ctypes import c_bool, c_char, c_double, c_int64

from orchestrator.runner.slot import Slot
from orchestrator.worker.plan import Plan

STOP_SIGNAL = signal.SIGUSR1
MOST_SHARED_PROCESSES = 28
MOST_TALLIES = 1000
LONG_STEP = 0.25
"""An attempt that keeps the event loop for this long is blocking it."""
STUCK = 1.0


class Header(ctypes.Structure):
    _fields_ = [
        ("token", c_char * 16),
        ("worker_pid", c_int64),
        ("lease_id", c_int64),
        ("lease_ends", c_double),  # like every time here, on the monotonic clock
        ("draining", c_bool),
        ("forced", c_bool),
        ("forced_at", c_double),
        ("closing", c_bool),
        ("is_too_old", c_bool),
        ("hosts_begun", c_int64),  # since one last got as far as its post
        ("crowds_wanted", c_int64),  # for the ready io_bound tasks: bit 0 for all but suspects, and twice each crowd
        ("pacer", c_int64),  # these three are for `hosts/pace.py`
        ("paced_until", c_double),
        ("napping_until", c_double),
    ]


class Tally(ctypes.Structure):
    _fields_ = [("name", c_char * 200), ("count", c_int64)]


class Post(ctypes.Structure):
    """One host. A child has one slot."""

    tally_count: int
    _fields_ = [
        ("is_shared", c_bool),
        ("index", c_int64),
        ("pid", c_int64),  # 0 while the post is free
        ("watched", c_bool),
        ("request", c_int64),  # of an exchange, from before it is sent until its jobs have begun or are given up
        ("highest_fence", c_int64),
        ("slots_used", c_int64),
        ("running", c_int64),  # the slots that have an attempt
        ("lease_id", c_int64),  # under which those started
        ("process", c_char * 36),  # the id of the one that is being decided
        ("deciding_since", c_double),
        ("code_moved_at", c_double),  # 0 unless the process's own code is running
        ("has_replayed", c_bool),
        ("has_overrun", c_bool),
        # The rest is for a shared process.
        ("crowd", c_int64),  # 0 unless it runs suspects
        ("admits", c_bool),
        ("is_strained", c_bool),
        ("claimed", c_int64),  # those that run, and those that an exchange may be starting
        ("threads_claimed", c_int64),
        ("stops_asked", c_int64),
        ("stepping", c_int64),  # from 1, the slot whose attempt has the event loop
        ("step_began", c_double),
        ("loop_ticked_at", c_double),
        ("thread_ticked_at", c_double),
        ("lag", c_double),
        ("doomed_at", c_double),
        ("tally_count", c_int64),
        ("tallies", Tally * MOST_TALLIES),  # of the attempts that all hosts at this post have begun
    ]

    def tally_of(self, name: str) -> Tally:
        wanted = name.encode()[:200] if self.tally_count < MOST_TALLIES - 1 else b"(other names)"
        for tally in self.tallies[: self.tally_count]:
            if tally.name in (name.encode()[:200], b"(other names)"):
                return tally  # type: ignore[no-any-return]
        self.tallies[self.tally_count].name = wanted
        self.tally_count += 1
        return self.tallies[self.tally_count - 1]  # type: ignore[no-any-return]

    def loop_is_stuck(self) -> bool:
        return bool(self.running and time.monotonic() > self.loop_ticked_at + STUCK)


class Board:
    """Made before the forks. Its locks are POSIX record locks, which the kernel frees when their process dies."""

    def __init__(self, plan: Plan, descriptor: int | None = None) -> None:
        """With a descriptor, it is the board that the worker has made."""
        # A dead child's post stays taken until its subprocesses are gone, so there are spare ones.
        self._children, shared = 2 * plan.children + 16, MOST_SHARED_PROCESSES * bool(plan.io_slots)
        posts = Post * (self._children + shared)
        self._slots_offset = ctypes.sizeof(Header) + ctypes.sizeof(posts)
        size = self._slots_offset + (self._children + shared * plan.io_slots) * ctypes.sizeof(Slot)
        if is_new := descriptor is None:
            with tempfile.TemporaryFile() as file:
                file.truncate(size)  # unused parts take no room
                descriptor = os.dup(file.fileno())
        self.plan, self.descriptor = plan, descriptor or 0
        self._memory = mmap.mmap(self.descriptor, 0)
        self._memory.madvise(mmap.MADV_RANDOM)  # reading ahead would bring in each slot's room for a log
        self._slots_of: defaultdict[int, list[Slot]] = defaultdict(list)
        self.header = Header.from_buffer(self._memory)
        self.posts: list[Post] = list(posts.from_buffer(self._memory, ctypes.sizeof(Header)))
        self.shared_posts = self.posts[self._children :]
        if is_new:
            self.header.token, self.header.worker_pid = secrets.token_hex(8).encode(), os.getpid()
            for index, post in enumerate(self.posts):
                post.index, post.is_shared, post.slots_used = index, index >= self._children, index < self._children
        self.token: str = self.header.token.decode()

    def lease(self) -> int:
        """The id of the worker's lease, or 0 while it has none that it may rely on."""
        lease_id: int = self.header.lease_id
        return lease_id if time.monotonic() < self.header.lease_ends else 0

    def can_start_no_host(self) -> bool:
        """As when each must load the project, and the code on disk has been broken."""
        return bool(self.header.hosts_begun > 2 * self.plan.children + 6)

    def taken(self) -> list[Post]:
        return [post for post in self.posts if post.pid]

    def shared_processes(self) -> list[Post]:
        return [post for post in self.shared_posts if post.pid]

    def slots_of(self, post: Post) -> Sequence[Slot]:
        """At least those that have been used so far."""
        known = self._slots_of[post.index]
        if len(known) < (used := post.slots_used):
            first = post.index + max(post.index - self._children, 0) * (self.plan.io_slots - 1)
            known = list(known)
            for index in range(len(known), used):
                known.append(Slot.from_buffer(self._memory, self._slots_offset + (first + index) * ctypes.sizeof(Slot)))
                known[-1].number = index + 1
            self._slots_of[post.index] = known
        return known

    def attempts(self) -> list[Slot]:
        return [slot for post in self.taken() for slot in self.slots_of(post) if slot.fence]

    def begun(self) -> Counter[str]:
        """By name, the attempts since the worker's start."""
        total = Counter[str]()
        for tally in (tally for post in self.posts for tally in post.tallies[: post.tally_count]):
            total[tally.name.decode(errors="ignore")] += tally.count
        return total

    def is_overstaying(self, post: Post) -> bool:
        has_lapsed = post.running and post.lease_id != self.lease()
        return bool(has_lapsed and any(slot.is_supervised for slot in self.slots_of(post)))

    def take_post(self, is_shared: bool) -> Post:
        while True:
            for post in self.posts:
                if post.is_shared == is_shared and not post.pid and self.try_own(post):
                    if not post.pid:
                        post.pid, self.header.hosts_begun = os.getpid(), 0
                        return post
                    self.disown(post)
            time.sleep(0.05)

    def try_own(self, post: Post) -> bool:
        """A host owns its post for life, so whoever else can own a taken post knows that the host is dead."""
        return _Lock(self.descriptor, 2 * post.index, wait=False).take()

    def disown(self, post: Post) -> None:
        _Lock(self.descriptor, 2 * post.index, wait=False).free()

    def still(self, post: Post, *, wait: bool) -> AbstractContextManager[bool]:
        """While this is held, the host cannot begin another body in a slot, so a stop never hits the wrong one."""
        return _Lock(self.descriptor, 2 * post.index + 1, wait=wait)

    def counting(self) -> AbstractContextManager[bool]:
        """Shared processes take turns to claim the worker's slots."""
        return _Lock(self.descriptor, 2 * len(self.posts), wait=True)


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
