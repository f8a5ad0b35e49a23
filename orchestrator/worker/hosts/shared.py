"""A shared process's whole work: pick, start, run, finish and release, as in a child, but in batches.

The exchanges have a thread of their own, while the main thread runs the event loop.
"""

import asyncio
import math
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, cast

from locking import Pick
from orchestrator import background
from orchestrator.definitions.definition import LOOP, THREAD
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import BATCH, BATCH_BYTES, Job, Verdict
from orchestrator.line import gate
from orchestrator.models import Outcome
from orchestrator.runner import exiting, receivers
from orchestrator.runner.attempt import Attempt
from orchestrator.runner.executors import loop as loop_executor
from orchestrator.runner.executors.sharing import SharedExecutor, SharedHost
from orchestrator.runner.executors.thread import ThreadExecutor
from orchestrator.runner.isolation import subprocesses
from orchestrator.runner.slot import Slot
from orchestrator.store import sealing
from orchestrator.store.redis_link import link
from orchestrator.worker import feed
from orchestrator.worker.hosts import capacity, set_up
from orchestrator.worker.hosts.loop_monitor import LoopMonitor
from orchestrator.worker.hosts.supervised import LOOK_AROUND_EVERY, Observer, SupervisedHost
from orchestrator.worker.plan import Plan
from orchestrator.worker.supervise.board import STOP_SIGNAL, Board

CONNECTIONS, CONNECTIONS_FOR_SUSPECTS = 8, 2
LOOK_EVERY = 0.02
STRAINED = 0.7
"""The share of the time for which it has used a core, or has been exchanging."""
IDLE_FOR, IDLE_FOR_SUSPECTS = 60.0, 1.0
SWITCH_INTERVAL = 0.001
"""An exchange takes the GIL several times, and would wait 5 ms for a busy loop each time."""
MOST_BYTES = 64_000_000
"""Of its running bodies' arguments. Beyond that, it starts only tasks with small ones."""
Ended = tuple[Slot, Ending]


class SharedProcess(SupervisedHost, SharedHost):
    monitor: LoopMonitor

    def __init__(self, board: Board, plan: Plan, observer: Observer, crowd: int) -> None:
        super().__init__(board, plan, observer, is_shared=True)
        self.post.crowd, self.post.admits = crowd, True
        self._queues = {THREAD: feed.Queues(), LOOP: feed.Queues()}
        self._ended: deque[Ended] = deque()
        self._locked: list[Ended] = []
        self._telling: set[Future[Any]] = set()
        self._free_slots: list[Slot] = []
        self._sizes: dict[int, int] = {}
        """By fence, of the arguments of each job in a slot."""
        self._on_threads = self._bytes = 0
        self._batch = BATCH
        self._has_news, self._is_hungry = threading.Event(), threading.Event()
        self._hungry_for: list[str] = []
        self._worked_at = self._looked_around_at = self._had_room_at = self._unlock_at = time.monotonic()
        self._cpu = self._waited = 0.0
        self._changed_among: set[int] | None = None
        self._is_over = False

    def serve(self, context: Context) -> None:
        self._permits = CONNECTIONS_FOR_SUSPECTS if self.post.crowd else CONNECTIONS
        self.loop = asyncio.new_event_loop()
        self.monitor = monitor = LoopMonitor(self.post, self.attempts, self.loop)
        loop_executor.prepare(self.loop)
        handlers = {
            STOP_SIGNAL: monitor.stop_blocker,
            signal.SIGTERM: lambda *_: self.retire_for("it was sent SIGTERM"),
        }
        self.baseline = set_up.run(self, context, self.loop, handlers, is_shared=True)
        self.share(self._permits)
        sys.setswitchinterval(SWITCH_INTERVAL)
        monitor.start()
        background.start("exchange", self._exchange_for_life)
        background.start("bells", self._listen)
        while not self._is_over:
            with suppress(SystemExit, KeyboardInterrupt):  # from a body's own asyncio task, which has it as its outcome
                self.loop.run_forever()

    def hand_in(self, attempt: Attempt, ending: Ending) -> None:
        self._ended.append((attempt.slot, self.monitor.excuse(attempt, ending)))
        if not self._has_news.is_set():
            self._has_news.set()

    def _exchange_for_life(self) -> None:
        try:
            self._look_around()
            while self._sizes or self._admits():
                self._has_news.clear()
                if time.monotonic() > self._looked_around_at + LOOK_AROUND_EVERY:
                    self._look_around()
                if not self._exchange():
                    began = time.monotonic()
                    self._has_news.wait(LOOK_AROUND_EVERY if self._hungry_for and not self._locked else LOOK_EVERY)
                    self._waited += time.monotonic() - began
            wait(list(self._telling))
        except BaseException as exception:
            exiting.for_own_error(exception)
        self._is_over = True
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _exchange(self) -> bool:
        """Whatever has ended meanwhile, and as many starts as there are free slots. False if it is time to wait."""
        if self._locked and time.monotonic() >= self._unlock_at:
            locked, self._locked = self._locked, []
            self._give(locked, [], 0)
        ended = [self._ended.popleft() for _ in range(min(len(self._ended), BATCH))]
        room = min(BATCH_BYTES, MOST_BYTES - self._bytes + sum(self._sizes[slot.fence] for slot, _ in ended))
        picks = self._pick(ended, room)
        jobs = self._give(ended, picks, room) if ended or picks else []
        self.post.running = self.post.claimed = len(self._sizes)
        self.post.threads_claimed, self.post.request = self._on_threads, 0
        if self._hungry_for and not (ended or picks):
            self._is_hungry.set()
        return bool(ended or jobs or (picks and room > 0))

    def _give(self, ended: Sequence[Ended], picks: Sequence[Pick], room: int) -> list[Job]:
        answer = self.feed.exchange([ending for _, ending in ended], picks, room)
        for (slot, ending), verdict in zip(ended, answer.ended, strict=True):
            self._finish(slot, ending, verdict)
        self._restore_process_state()
        if answer.jobs:
            self._start(answer.jobs)
        feed.wake(answer.told, is_busy=bool(self._sizes))
        self._worked_at = time.monotonic()
        return answer.jobs

    def _pick(self, ended: Sequence[Ended], room: int) -> list[Pick]:
        self._hungry_for, now = [], time.monotonic()
        self._had_room_at = now if room > 0 else self._had_room_at
        is_room_coming = room <= 0 and now < self._had_room_at + LOOK_AROUND_EVERY
        if not (self._admits() and self.may_work()) or self.monitor.is_blocked() or is_room_coming:
            return []
        on_threads = self._on_threads - sum(slot.on_a_thread for slot, _ in ended)
        most = min(self._batch, (self.plan.max_tasks_per_child or sys.maxsize) - self.attempts_begun)
        more, more_threads = capacity.claim(self.board, self.post, len(self._sizes) - len(ended), on_threads, most)
        completed = (self.attempts[slot.fence].job for slot, ending in ended if ending.outcome == Outcome.COMPLETED)
        leaving = [job.ticket for job in completed if job.has_claims]
        picks: list[Pick] = []
        for runs_on, queues in self._queues.items():
            if (want := more_threads if runs_on == THREAD else more - len(picks)) > 0:
                picks += gate.pick(queues.in_turn(), want, leaving)
                self._hungry_for += queues
        return picks

    def _start(self, jobs: Sequence[Job]) -> None:
        if (lacking := len(jobs) - len(self._free_slots)) > 0:
            self.post.slots_used += lacking
            self._free_slots += self.board.slots_of(self.post)[-lacking:]
        slots, on_the_loop, before = [self._free_slots.pop() for _ in jobs], [], self._bytes
        for job, slot, definition in zip(jobs, slots, self.begin(jobs, slots, len(self._sizes)), strict=True):
            self._sizes[job.fence] = size = sealing.size_of(job.arguments)
            self._bytes += size
            if isinstance(definition, Ending):
                self._ended.append((slot, definition))
                continue
            slot.on_a_thread = not definition.is_async
            attempt = Attempt(
                job, definition, slot, self, ThreadExecutor if slot.on_a_thread else loop_executor.LoopExecutor
            )
            self.attempts[job.fence] = attempt
            if isinstance(attempt.executor, ThreadExecutor):
                self._on_threads += 1
                attempt.executor.begin()
            else:
                on_the_loop.append(attempt.executor)
        if on_the_loop:
            self.loop.call_soon_threadsafe(loop_executor.begin_all, on_the_loop, context=Context())
        # After a statement that was full, more picks would only go back to the gate.
        self._batch = len(jobs) if self._bytes - before >= BATCH_BYTES else min(BATCH, 2 * self._batch)

    def _finish(self, slot: Slot, ending: Ending, verdict: Verdict) -> None:
        if verdict.is_locked:
            self._locked.append((slot, ending))
            self._unlock_at = max(self._unlock_at, time.monotonic() + (verdict.delay or LOOK_EVERY))
            return
        if attempt := self.attempts.pop(slot.fence, None):
            if receivers.is_own(verdict):
                self.observer.ended(verdict, time.monotonic() - slot.started)
            if telling := cast(SharedExecutor, attempt.executor).tell(ending, verdict):
                self._telling.add(telling)
                telling.add_done_callback(self._telling.discard)
        self._on_threads -= slot.on_a_thread
        self._bytes -= self._sizes.pop(slot.fence)
        slot.fence, slot.on_a_thread = 0, False
        self._free_slots.append(slot)

    def _listen(self) -> None:
        while self._is_hungry.wait():
            self._is_hungry.clear()
            if queues := list(self._hungry_for):
                if link().tolerate(partial(link().gate.wait, queues, LOOK_AROUND_EVERY)) is None:
                    time.sleep(LOOK_EVERY)
                self._has_news.set()

    def _admits(self) -> bool:
        self.post.admits &= not (self.board.header.draining or self.retiring_for)
        return bool(self.post.admits)

    def _restore_process_state(self) -> None:
        """Once every attempt that may have changed it is over."""
        state = self.baseline.process_state
        if self._changed_among is None and (not self.attempts or state.is_changed()):
            self._changed_among = set(self.attempts)
        if self._changed_among is not None and self._changed_among.isdisjoint(self.attempts):
            self._changed_among = None
            try:
                state.restore()
            except Exception as error:
                self.retire_for(f"what a body changed cannot be undone ({error})")

    def _look_around(self) -> None:
        now, cpu, post = time.monotonic(), time.process_time(), self.post
        passed = max(now - self._looked_around_at, LOOK_AROUND_EVERY)
        post.is_strained = bool(self.attempts_begun) and max(cpu - self._cpu, passed - self._waited) / passed > STRAINED
        self._looked_around_at, self._cpu, self._waited = now, cpu, 0
        self.retire_if_old()
        regular = [each for each in self.board.shared_processes() if each.admits and not each.crowd]
        if (post.crowd or (regular and regular[0] is not post)) and not self._sizes:  # a spare one
            post.admits &= now < self._worked_at + (IDLE_FOR_SUSPECTS if post.crowd else IDLE_FOR)
        threads = 0 if post.crowd else math.ceil(self.plan.io_threads / max(len(regular), 1))
        self.connections.most_idle = self._permits + threads
        subprocesses.reap_orphans(self.lasting_subprocesses)
        served = feed.look_around(self.plan.queues)
        for runs_on, queues in self._queues.items():
            queues.become({gate.queue_for(queue, runs_on, post.crowd) for queue in served})
