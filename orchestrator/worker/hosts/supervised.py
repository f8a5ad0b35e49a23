"""What a child and a shared process have in common: a post on the board, and attempts in its slots."""

import os
import time
from collections.abc import Sequence
from contextvars import Context
from functools import cache
from typing import Protocol

import psutil

from orchestrator.definitions import registry
from orchestrator.definitions.definition import Definition
from orchestrator.engine import endings, recovery
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job, Request, Verdict
from orchestrator.runner.attempt import Host
from orchestrator.runner.slot import Slot
from orchestrator.worker import feed
from orchestrator.worker.plan import Plan
from orchestrator.worker.supervise.board import Board

LOOK_AROUND_EVERY = 0.5
"""However idle or busy, a host then looks for decisions, new queues and the order to drain."""


class Observer(Protocol):
    """Unlike a receiver, it neither raises nor waits."""

    def started(self, job: Job) -> None: ...
    def ended(self, verdict: Verdict, seconds: float = 0) -> None: ...


class SupervisedHost(Host):
    def __init__(self, board: Board, plan: Plan, observer: Observer, *, is_shared: bool) -> None:
        super().__init__()
        self.board, self.plan, self.observer = board, plan, observer
        self.mark: str = recovery.mark_of(board.token, self.pid)
        self.post = board.take_post(is_shared)
        self.feed = feed.Feed(self.new_request)
        self.attempts_begun = 0
        self._tally_of = cache(self.post.tally_of)

    def serve(self, context: Context) -> None:
        """Until the worker drains, or this process must be replaced. Bodies start from `context`."""
        raise NotImplementedError

    def note_start(self, job: Job) -> None:
        self.observer.started(job)

    def may_work(self) -> bool:
        if not self.post.watched and os.getppid() != self.board.header.worker_pid:
            os._exit(1)  # the worker and its supervisor have died before they knew of this process
        return bool(self.post.watched and self.board.lease() and not (self.board.header.draining or self.retiring_for))

    def new_request(self) -> Request:
        """The supervisor takes back a start that no host accounts for."""
        request = Request.under(self.board.lease())
        self.post.request = request.id
        return request

    def begin(self, jobs: Sequence[Job], slots: Sequence[Slot], others: int) -> list[Definition | Ending]:
        """Puts each job in its slot. Gives its definition, or the ending that undoes a start which cannot stand."""
        post, now, definitions = self.post, time.monotonic(), [registry.known(job.name) for job in jobs]
        with self.board.still(post, wait=True):
            post.lease_id = post.lease_id if others else jobs[0].lease
            post.running, post.highest_fence = others + len(jobs), max(job.fence for job in jobs)
            has_lease = self.board.lease() == jobs[0].lease == post.lease_id
            for job, slot, definition in zip(jobs, slots, definitions, strict=True):
                slot.begin(job, now)
                self._tally_of(job.name).count += 1
                slot.is_supervised = has_lease and definition is not None
        self.attempts_begun += len(jobs)
        return [
            definition
            if definition and has_lease
            else endings.unbegun(feed.RETRY_EVERY).of(job.task, job.fence, job.ticket)
            for job, definition in zip(jobs, definitions, strict=True)
        ]

    def retire_if_old(self) -> None:
        most_attempts, most_memory = self.plan.max_tasks_per_child, self.plan.max_memory_per_child
        if most_attempts and self.attempts_begun >= most_attempts:
            self.retire_for(f"it has reached --max-tasks-per-child, {most_attempts}")
        elif most_memory and self.attempts_begun and (used := psutil.Process().memory_info().rss) > most_memory:
            self.retire_for(f"it uses {used / 1e6:,.0f} MB, over --max-memory-per-child")
