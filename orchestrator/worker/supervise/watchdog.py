"""Enforces timeouts, cancels and the lease. It does no I/O, so no outage can hold it up."""

import math
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from orchestrator.conf import settings
from orchestrator.definitions.progress import Progress
from orchestrator.engine.endings import Ending, Stop
from orchestrator.engine.leases import Order
from orchestrator.runner.slot import Slot
from orchestrator.worker.supervise import blame, groups
from orchestrator.worker.supervise.board import STOP_SIGNAL, Board, Post

TIME_FOR_THE_ALARM = 1.5
SHARE_OF_TIME = 0.02


class SlotSnapshot(NamedTuple):
    heartbeat: float | None
    progress: Progress | None
    backends: tuple[tuple[int, float], ...]
    log: str | None
    ending: Ending | None
    """Once its process has died."""

    @property
    def is_worth_storing(self) -> bool:
        return bool(self.heartbeat or self.backends or self.log)


class Crash(NamedTuple):
    """Of a child, during a decision."""

    process: str
    has_overrun: bool
    has_replayed: bool


class Watchdog:
    def __init__(self, board: Board, grace: float) -> None:
        self.orders: dict[int, Order] = {}
        """By fence, from the last renewal."""
        self.forgotten: set[int] = set()
        """The fences of bodies that PostgreSQL no longer calls running."""
        self.snapshots: dict[int, SlotSnapshot] = {}
        """By fence, for the next renewal: what was last seen of each body."""
        self.crashes: deque[Crash] = deque()
        self.renew_now = threading.Event()
        self._board = board
        self._grace = grace
        self._rest_until: dict[int, float] = {}
        self._last_resort = groups.LastResort(board.token)

    def look(self, *, kill_all: bool = False) -> None:
        for post in self._board.taken():
            if self._board.try_own(post):
                self._bury(post)
                self._board.disown(post)
            elif kill_all:
                blame.all_of(self._board.slots_of(post), Stop.NONE)
                groups.kill_child(post.pid)
            elif not post.watched:
                self._cover()
                post.watched = True
            elif post.process:
                self._enforce_decision(post)
            elif post.running or post.request or post.is_shared:
                self._enforce(post)

    def _enforce(self, post: Post) -> None:
        """The ladder: ask a body to stop, give it its grace, and kill its process."""
        now, began, header = time.monotonic(), time.thread_time(), self._board.header
        # Outside a body it may be waiting for PostgreSQL, which a forced stop does not do for ever.
        if self._board.is_overstaying(post) or (header.forced and now > header.forced_at + self._grace + 2):
            blame.all_of(self._board.slots_of(post), Stop.FORCED if header.forced else Stop.LAPSE)
            groups.kill_child(post.pid)
            return
        if not post.running or now < self._rest_until.get(post.index, 0):
            return
        with self._board.still(post, wait=False) as still:
            if not still:
                return
            slots, lost = self._board.slots_of(post), self.forgotten
            running = [slot for slot in slots if slot.is_supervised]
            for slot in running:
                if not slot.stop and (stop := self._reason_to_stop(slot, now)):
                    self._ask_to_stop(post, slot, stop)
                if slot.backend_count or slot.has_log or slot.heartbeat > slot.started:
                    self._note(slot)
            forgotten = [
                slot for slot in running if slot.fence in lost and slot.is_supervised and not slot.has_committed
            ]
            blame.all_of(forgotten, Stop.LAPSE)
            if forgotten or blame.must_die(post, slots, running, self._grace):
                groups.kill_child(post.pid)
        # There may be thousands of slots, so it rests in proportion.
        self._rest_until[post.index] = now + (time.thread_time() - began) / SHARE_OF_TIME

    def _ask_to_stop(self, post: Post, slot: Slot, stop: Stop) -> None:
        slot.asked_at, slot.stop = time.monotonic(), stop
        post.stops_asked += 1
        if not post.is_shared:  # which has a thread that looks
            with suppress(ProcessLookupError):
                os.kill(post.pid, STOP_SIGNAL)

    def _enforce_decision(self, post: Post) -> None:
        """The child's own alarm comes first, but cannot stop a call into C, or code that swallows every error."""
        now, header, moved_at = time.monotonic(), self._board.header, post.code_moved_at
        post.has_overrun |= bool(moved_at and now > moved_at + settings().decision_timeout + TIME_FOR_THE_ALARM)
        if post.has_overrun or (header.forced and now > header.forced_at + min(self._grace, TIME_FOR_THE_ALARM)):
            groups.kill_child(post.pid)

    def _reason_to_stop(self, slot: Slot, now: float) -> Stop:
        if order := self.orders.get(slot.fence):
            if order.must_stop:
                return Stop.WISH
            slot.timeout = order.timeout or math.inf
            slot.heartbeat_timeout = order.heartbeat_timeout or math.inf
            # Only after a change, since the time that is left would follow a jump of the database's clock.
            if slot.total_timeout != (order.total_timeout or math.inf):
                slot.total_timeout = order.total_timeout or math.inf
                slot.deadline = math.inf if order.time_left is None else now + order.time_left
        if now >= slot.deadline:
            return Stop.TOTAL_TIMEOUT
        if now >= slot.started + slot.timeout:
            return Stop.TIMEOUT
        if now >= slot.heartbeat + slot.heartbeat_timeout:
            return Stop.SILENCE
        return Stop.FORCED if self._board.header.forced else Stop.NONE

    def _bury(self, post: Post) -> None:
        """Free a dead host's post, and so its tasks, once nothing of its group is left."""
        is_at_work = post.running or post.process or post.is_shared
        if is_at_work and not groups.kill_remains(post.pid, self._board.token):
            return
        for slot, ending in blame.endings_of(post, self._board.slots_of(post)):
            self._note(slot, ending)
            slot.fence, slot.is_supervised, slot.on_a_thread = 0, False, False
        if post.process and not (self._board.header.forced or self._board.header.closing):
            self.crashes.append(Crash(post.process.decode(), post.has_overrun, post.has_replayed))
        post.process, post.code_moved_at, post.slots_used = b"", 0, not post.is_shared
        post.running = post.claimed = post.threads_claimed = post.stepping = post.doomed_at = post.lag = 0
        post.admits = post.is_strained = post.watched = post.has_overrun = False
        post.request = post.pid = 0
        self._cover()
        self.renew_now.set()

    def _note(self, slot: Slot, ending: Ending | None = None) -> None:
        heartbeat = slot.heartbeat if slot.heartbeat > slot.started else None
        self.snapshots[slot.fence] = SlotSnapshot(heartbeat, slot.progress(), slot.backends(), slot.logged(), ending)

    def _cover(self) -> None:
        self._last_resort.cover(post.pid for post in self._board.taken())
