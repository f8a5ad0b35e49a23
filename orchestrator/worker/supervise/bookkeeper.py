"""The supervisor's duties that may have to wait, and so are kept from the thread that renews the lease."""

import time
from functools import partial
from typing import NamedTuple
from uuid import UUID

from orchestrator.definitions.definition import LOOP, THREAD
from orchestrator.definitions.registry import EVERY_QUEUE
from orchestrator.engine import wakeups
from orchestrator.engine.leases import Lease, Renewal
from orchestrator.line import gate
from orchestrator.models import Worker
from orchestrator.processes.control import stalls
from orchestrator.runner.notifier import Notifier
from orchestrator.store.redis_link import link
from orchestrator.worker.supervise.board import Board
from orchestrator.worker.supervise.renewer import Renewer
from orchestrator.worker.supervise.watchdog import Watchdog

# Should Redis have lost the roster too, this is the time that the other workers have to notice a new era.
TIME_TO_NOTICE = 3.0


class RosterEntry(NamedTuple):
    """A worker's note in the roster."""

    era: int
    server: int
    lease: int
    renewals: int


class Bookkeeper:
    def __init__(self, board: Board, watchdog: Watchdog, lease: Lease, renewer: Renewer, notifier: Notifier) -> None:
        self._board = board
        self._watchdog = watchdog
        self._lease = lease
        self._renewer = renewer
        self._notifier = notifier
        self._roster_entry, self._era_began = RosterEntry(0, 0, 0, 0), -TIME_TO_NOTICE

    def keep(self) -> None:
        if self._renewer.has_renewed.wait(0.2) and self._renewer.latest:
            self._renewer.has_renewed.clear()
            self._answer_roll_call(self._renewer.latest)
            self.end_abandoned()
        self._look_after_decisions()
        if self._board.plan.io_slots:
            self._look_for_io_bound_tasks()

    def _look_after_decisions(self) -> None:
        redis, crashes = link(), self._watchdog.crashes
        # A child that is stuck cannot renew its lock, and the next child would get stuck on the same process.
        slow = [post.process.decode() for post in self._board.taken() if time.monotonic() > post.deciding_since + 1]
        for id in filter(None, [*slow, *(crash.process for crash in list(crashes))]):
            redis.tolerate(partial(redis.locks.prolong, id))
        while crashes:
            id, has_overrun, has_replayed = crashes[0]
            stalls.note_crash(UUID(id), has_overrun=has_overrun, has_replayed=has_replayed)
            crashes.popleft()
            redis.tolerate(partial(redis.locks.break_open, id))
            wakeups.wake_processes({id: 0})

    def end_abandoned(self) -> None:
        self._notifier.recover(self._renewer.abandoned)

    def _look_for_io_bound_tasks(self) -> None:
        served, wanted = self._lease.worker["queues"], 0
        for queue, runs_on, crowd in map(gate.parts_of, link().tolerate(link().gate.backlog) or ()):
            if runs_on in (LOOP, THREAD) and (queue in served or EVERY_QUEUE in served):
                wanted |= 2 * crowd or 1
        self._board.header.crowds_wanted = wanted

    def _answer_roll_call(self, renewal: Renewal) -> None:
        """A restore or a failover may have lost a start. No resource is taken until every such body is dead."""
        board, lease, now = self._board, self._lease, time.monotonic()
        has_forgotten = any(slot.is_supervised and slot.fence in self._watchdog.forgotten for slot in board.attempts())
        if not (has_forgotten or any(map(board.is_overstaying, board.taken()))):
            if renewal.era != self._roster_entry.era:
                self._era_began = now - max(renewal.age_of_era or 0, 0)
            self._roster_entry = RosterEntry(renewal.era, renewal.server, lease.id, lease.renewals)
        # The next renewal may extend the lease before the roster is told.
        listed_for = board.header.lease_ends - now + min(lease.length / 4, 2)
        roster = link().tolerate(lambda: link().roster.sign_in(board.token, self._roster_entry, listed_for))
        if not roster or lease.cleared_for == (renewal.era, renewal.server):
            return
        others = [RosterEntry(*each[: len(RosterEntry._fields)]) for each in roster]  # a newer release may say more
        if all(each.era == renewal.era for each in others) and now > self._era_began + TIME_TO_NOTICE:
            # Older files can pass for a plain restart, except that they lack a renewal of a worker who has yet to come.
            absent = (each for each in others if each.server != renewal.server)
            if all(Worker.objects.filter(id=each.lease, renewals__gte=each.renewals).exists() for each in absent):
                lease.cleared_for = renewal.era, renewal.server
            else:
                lease.knows_of_loss = True
            self._watchdog.renew_now.set()
