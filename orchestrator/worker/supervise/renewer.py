"""Keeps the worker's lease. Each renewal takes the bodies' heartbeats to PostgreSQL, and brings back orders."""

import logging
import os
import signal
import threading
import time
from dataclasses import replace

from django.db import ProgrammingError

from orchestrator.conf import settings
from orchestrator.engine import endings, leases
from orchestrator.engine.endings import Ending
from orchestrator.engine.leases import Heartbeat, Lease, Renewal
from orchestrator.store import functions
from orchestrator.worker.supervise.board import Board
from orchestrator.worker.supervise.watchdog import SHARE_OF_TIME, SlotSnapshot, Watchdog

logger = logging.getLogger(__name__)

BUSY_EVERY = 0.2


class Renewer:
    def __init__(self, board: Board, watchdog: Watchdog, lease: Lease) -> None:
        self.latest: Renewal | None = None
        self.abandoned: list[Ending] = []
        """For the attempts that PostgreSQL calls running, and no child accounts for."""
        self.has_renewed = threading.Event()
        self._board = board
        self._watchdog = watchdog
        self._lease = lease
        self._idle_every = min(lease.length / 8, 2)
        # Bodies are killed this long after the last good renewal was sent, which is before any sweeper ends the lease.
        self._relied_on = lease.length - min(lease.length / 4, 2)
        self._reported: dict[int, SlotSnapshot] = {}
        self._unaccounted: set[int] = set()
        self._busy_every = BUSY_EVERY
        self._due = 0.0

    def keep(self) -> None:
        is_asked = self._watchdog.renew_now.wait(min(self._busy_every, self._idle_every))
        self._watchdog.renew_now.clear()
        is_running = self._lease.io_busy or any(post.running for post in self._board.posts)
        is_uncleared = self.latest and self.latest[1:3] != self._lease.cleared_for
        is_busy = self._watchdog.snapshots or self._unaccounted or is_running or is_uncleared
        if is_asked or is_busy or time.monotonic() >= self._due:
            self._due = 0  # so that it is tried again if it fails
            began = time.thread_time()
            try:
                self.renew()
            except ProgrammingError:
                self._stop_if_too_old()
                raise
            self._busy_every = max(BUSY_EVERY, (time.thread_time() - began) / SHARE_OF_TIME)
            self._due = time.monotonic() + self._idle_every * bool(self._board.lease())

    def renew(self) -> None:
        board, watchdog, lease, sent = self._board, self._watchdog, self._lease, time.monotonic()
        if lease.renewals and not board.lease():
            logger.error("The lease ran out, so any running bodies were killed. Taking a new one.")
            board.header.lease_id = 0
            lease.replace()
        in_bodies = {slot.fence for slot in board.attempts() if slot.is_supervised}
        snapshots = dict(watchdog.snapshots)
        lease.draining = board.header.draining
        lease.highest_fence = max(post.highest_fence for post in board.posts)
        shared = board.shared_processes()
        lease.io_busy = sum(post.running for post in shared)
        lags = (sent - post.loop_ticked_at if post.loop_is_stuck() else post.lag for post in shared)
        lease.loop_lag = max(lags, default=None)

        renewal = leases.renew(lease, self._heartbeats(snapshots, sent))

        if not renewal.stands:
            board.header.lease_id, lease.renewals = 0, 1
        elif lease.renewals == 1 or board.lease():
            board.header.lease_ends = sent + self._relied_on
            board.header.lease_id = lease.id
        watchdog.orders, watchdog.forgotten = renewal.orders, in_bodies - renewal.orders.keys()
        self._reported = {fence: each for fence, each in snapshots.items() if each.is_worth_storing}
        self._find_abandoned(renewal, snapshots)
        for fence in snapshots.keys() - renewal.orders.keys():
            watchdog.snapshots.pop(fence, None)
        self.latest = renewal
        self.has_renewed.set()

    def _stop_if_too_old(self) -> None:
        try:
            functions.are_installed(settings().database)
        except functions.TooOld as error:
            if not self._board.header.is_too_old:
                logger.critical("%s", error)
                self._board.header.is_too_old = True
                os.kill(self._board.header.worker_pid, signal.SIGQUIT)

    def _heartbeats(self, snapshots: dict[int, SlotSnapshot], now: float) -> dict[int, Heartbeat | None]:
        news: dict[int, Heartbeat | None] = dict.fromkeys(self._reported.keys() - snapshots.keys())
        for fence, each in snapshots.items():
            if each.is_worth_storing and each != self._reported.get(fence):
                backends = [(pid, now - seen) for pid, seen in each.backends]
                news[fence] = Heartbeat(each.heartbeat and now - each.heartbeat, each.progress, backends, each.log)
        return news

    def _find_abandoned(self, renewal: Renewal, snapshots: dict[int, SlotSnapshot]) -> None:
        # A child accounts for an attempt from before its start to after its finish: by its request, then by the fence.
        requests = {post.request for post in self._board.taken()}
        fences = {slot.fence for slot in self._board.attempts()}
        unaccounted = [
            each for each in renewal.orders.values() if not (each.fence in fences or each.request in requests)
        ]
        before, self._unaccounted = self._unaccounted, {order.fence for order in unaccounted}
        abandoned = []
        for order in unaccounted:
            snapshot = snapshots.get(order.fence)
            if self._watchdog.snapshots.get(order.fence) != snapshot:
                continue  # its child has died during this renewal, and the next must first store which sessions it had
            if snapshot and snapshot.ending:
                abandoned.append(
                    replace(snapshot.ending, progress=snapshot.progress, log=snapshot.log).of(order.task, order.fence)
                )
            elif order.fence in before:  # the body never began, or a restore has undone its finish
                abandoned.append(endings.unbegun().of(order.task, order.fence))
        self.abandoned = abandoned
