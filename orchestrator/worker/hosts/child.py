"""A pool child's whole work, and so a task's life from top to bottom: pick, start, run, finish, release."""

import os
import signal
import time
from collections.abc import Sequence
from contextvars import Context
from functools import partial
from typing import cast
from uuid import UUID

from locking import Pick
from orchestrator import tracing
from orchestrator.definitions import versions
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Answer, Job
from orchestrator.line import gate
from orchestrator.line.gate import CONTROL
from orchestrator.processes.decide.decider import Decider, DecisionListener
from orchestrator.processes.decide.launch import Offer
from orchestrator.runner import receivers
from orchestrator.runner.attempt import Attempt
from orchestrator.runner.executors import kept_loop
from orchestrator.runner.executors.main_thread import MainThreadExecutor
from orchestrator.store.redis_link import link
from orchestrator.worker import feed
from orchestrator.worker.hosts import set_up
from orchestrator.worker.hosts.pace import Pace
from orchestrator.worker.hosts.supervised import LOOK_AROUND_EVERY, Observer, SupervisedHost
from orchestrator.worker.plan import Plan
from orchestrator.worker.supervise.board import STOP_SIGNAL, Board


class Child(SupervisedHost, DecisionListener):
    """A host with one slot, which also decides processes."""

    def __init__(self, board: Board, plan: Plan, observer: Observer) -> None:
        super().__init__(board, plan, observer, is_shared=False)
        self._slot = board.slots_of(self.post)[0]
        self._queues = feed.Queues()
        self._attempt: Attempt | None = None
        self._look_around_at = 0.0
        self._behind = 0
        """How many were ready behind the last pick."""
        self._pace = Pace(board.header)
        self._has_just_decided = True  # it may replace a child that a decision has killed
        self._decider = Decider(listener=self, versions=versions.of_processes())

    def serve(self, context: Context) -> None:
        handlers = {STOP_SIGNAL: self._deliver_stop, signal.SIGTERM: self._terminate}
        self.baseline = set_up.run(self, context, kept_loop.of_this_process().loop, handlers, is_shared=False)
        self._context_of_decisions = self.baseline.new_context()
        with tracing.muted():
            while not (self.board.header.draining or self.retiring_for):
                if job := self._wait_for_job():
                    while job := self._run(job):
                        pass
                    self._pace.nap()
                self._be_idle()
        self._context_of_decisions.run(self._decider.finalize)

    def deciding(self, id: UUID | None) -> None:
        self.post.deciding_since, self.post.has_replayed = time.monotonic(), False
        self.post.process = str(id or "").encode()

    def in_code(self, has_replayed: bool | None) -> None:
        self.post.code_moved_at = 0 if has_replayed is None else time.monotonic()
        self.post.has_replayed = self.post.has_replayed if has_replayed is None else has_replayed

    def _wait_for_job(self) -> Job | None:
        redis = link()
        if time.monotonic() > self._look_around_at:
            self._look_around()
        wait = partial(redis.gate.wait_and_pick, self._queues.in_turn(), 1, LOOK_AROUND_EVERY, redis.decisions.bell)
        heard = redis.tolerate(wait) if self.may_work() else None
        if not heard:
            time.sleep(0.02)
            return None
        picks, has_decisions = heard
        # Decisions and tasks take turns, so that slow process code cannot keep the tasks from every slot.
        decides = has_decisions and not (picks and self._has_just_decided) and self.may_work()
        due = redis.tolerate(lambda: redis.decisions.take_due(int(decides))) if has_decisions else None
        self._has_just_decided = bool(due)
        if not due and self.may_work():
            return self._go_on(self.feed.exchange([], self._noting_those_behind(picks)), is_idle=None)
        for pick in picks:
            gate.put_back(pick.number, holding=False)
        return self._decide(due or [], may_start=not picks)

    def _run(self, job: Job) -> Job | None:
        """Returns the next job."""
        (definition,) = self.begin([job], [self._slot], others=0)
        if isinstance(definition, Ending):
            return self._go_on(self.feed.finish(definition), is_idle=None)
        self._attempt = attempt = Attempt(job, definition, self._slot, self, MainThreadExecutor)
        executor = cast(MainThreadExecutor, attempt.executor)
        self._pace.begin(self._behind)
        ending = executor.run()
        self._attempt = None
        self.retire_if_old()

        # With the next pick in hand, this finish and that start share a commit.
        looks_ahead = (self._pace.end() or self._behind or job.process) and attempt.has_completed and self._may_go_on()
        looks_ahead = looks_ahead and not receivers.has_attempt_ended_receivers()
        picks = gate.pick(self._queues.in_turn(), leaving=[job.ticket]) if looks_ahead else []
        answer = self.feed.finish(ending, self._noting_those_behind(picks))
        if receivers.is_own(verdict := answer.ended[0]):
            self.observer.ended(verdict, time.monotonic() - self._slot.started)
        executor.tell(ending, verdict)
        return self._go_on(answer, is_idle=not picks if looks_ahead else None)

    def _go_on(self, answer: Answer, is_idle: bool | None) -> Job | None:
        """With nothing else to do, decide the processes that have news here, which saves them a hop."""
        if not answer.jobs:
            self._be_idle()
        picks = gate.pick(self._queues.in_turn()) if answer.told and is_idle is None and self._may_go_on() else []
        if answer.told and not (answer.jobs or picks) and self.may_work():
            return self._decide(answer.told, may_start=self._may_go_on() and is_idle is not False)
        feed.wake(answer.told, is_busy=bool(answer.jobs or picks))
        return (
            self._go_on(self.feed.exchange([], self._noting_those_behind(picks)), None)
            if picks
            else next(iter(answer.jobs), None)
        )

    def _decide(self, processes: Sequence[str], may_start: bool) -> Job | None:
        """The last decision may start one of its steps here, in the same commit."""
        job, self._behind = None, 0
        for id in processes:
            offer = Offer(self.new_request(), self._queues) if may_start and id == processes[-1] else None
            job = self._context_of_decisions.run(self._decider.decide, UUID(id), offer)
        return job

    def _noting_those_behind(self, picks: list[Pick]) -> list[Pick]:
        self._behind = sum(pick.behind for pick in picks)
        return picks

    def _be_idle(self) -> None:
        self._slot.fence = self.post.running = self.post.request = 0

    def _may_go_on(self) -> bool:
        return time.monotonic() < self._look_around_at and self.may_work()

    def _look_around(self) -> None:
        self._look_around_at = time.monotonic() + LOOK_AROUND_EVERY
        self.retire_if_old()
        self._queues.become({*feed.look_around(self.plan.queues), CONTROL})
        link().tolerate(lambda: link().decisions.take_due(0))  # so that a decision that was put off needs no scheduler

    def _deliver_stop(self, *_: object) -> None:
        if self._attempt:
            self._attempt.deliver_stop()

    def _terminate(self, *_: object) -> None:
        """Some service managers send SIGTERM to every process. If the worker got one too, it means drain."""
        if os.getpid() == self.pid:
            time.sleep(0.2)
            if self.board.header.draining:
                return
            self._decider.finalize()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)
