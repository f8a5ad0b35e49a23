"""What the two executors of a shared process have in common: borrowed connections, and subprocesses told apart."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, cast

import psutil

from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Verdict
from orchestrator.runner import receivers
from orchestrator.runner.attempt import Attempt, Host
from orchestrator.runner.executors.base import LOOK_EVERY, Executor, end_statements
from orchestrator.runner.isolation import locals, subprocesses, threads
from orchestrator.runner.isolation.borrowing import ConnectionPool, Sessions
from orchestrator.runner.thread_pool import ThreadPool

T = TypeVar("T")


class Monitor(Protocol):
    def step(self, attempt: Attempt) -> None:
        """The attempt has the event loop, until `stepped`."""

    def stepped(self, attempt: Attempt) -> None: ...

    def linger(self, attempt: Attempt, has_tasks: bool) -> None:
        """The body has ended. Says whether asyncio tasks that it has left are still running."""


class SharedHost(Host):
    """What those executors need from their process."""

    loop: asyncio.AbstractEventLoop
    monitor: Monitor

    def __init__(self) -> None:
        super().__init__()
        self.attempts: dict[int, Attempt] = {}
        """By fence, from the start to the finish."""
        self.threads, self.body_threads = ThreadPool(), ThreadPool()
        self.strays: set[psutil.Process] = set()
        """Subprocesses that no step of an attempt has started, such as adopted orphans."""

    def share(self, connections: int) -> None:
        """In the loop's thread, after the set-up."""
        self.connections, self.loop_locals = ConnectionPool(connections), locals.of_this_thread()
        self.loop_children = subprocesses.of_this_thread()
        self.loop_children.new()
        subprocesses.mark_environments(self.mark or "")

    def hand_in(self, attempt: Attempt, ending: Ending) -> None:
        raise NotImplementedError

    def note_strays(self) -> None:
        """In the loop's thread, between steps."""
        if found := self.loop_children.new():
            self.strays.update(found)

    def wait_for_strays(self) -> None:
        """From another thread. A loop that is blocked cannot say which of its new subprocesses are orphans."""
        if self.loop_children.has_new():
            self.loop.call_soon_threadsafe(self.note_strays)
            self.loop.call_soon_threadsafe((are_noted := threading.Event()).set)
            are_noted.wait(1)


class SharedExecutor(Executor):
    sessions: Sessions | None = None
    needs_permits = True
    has_blocked = was_told_to_stop = _has_warned = False
    excused = excused_silence = excused_heartbeat = 0.0
    """The seconds for which neighbours have blocked the loop: in all, and since that heartbeat."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.host: SharedHost = attempt.host  # type: ignore[assignment]
        self.loop_locals: locals.Values = {}
        self.subprocesses: list[psutil.Process] = []
        self._sync_locals: locals.Values = {}
        self._sessions_in_threads: dict[int, Sessions] = {}
        self._children_of_threads: set[subprocesses.ThreadChildren] = set()

    def tell(self, ending: Ending, verdict: Verdict) -> Future[Any] | None:
        attempt = self.attempt

        def call_receivers() -> None:
            attempt.is_over = False
            with self.in_this_thread():
                attempt.context.copy().run(receivers.ended, ending, verdict)
            self.close_sessions()
            attempt.end_turn()

        if receivers.is_worth_telling(verdict):
            self.needs_permits = True
            return self.host.threads.run(call_receivers)
        attempt.close()
        return None

    @property
    def keeps_a_connection(self) -> bool:  # type: ignore[override]
        return bool(self.sessions and self.sessions.keep_a_connection)

    def own_sessions(self) -> Sessions:
        pool = self.host.connections
        self.sessions = self.sessions or Sessions(pool, pool.permits if self.needs_permits else {})
        return self.sessions

    def close_sessions(self) -> None:
        sessions, self.sessions = self.sessions, None
        if sessions and sessions.end():
            self.attempt.left_transaction_open = True

    def cancel_statements(self) -> None:
        for sessions in (self.sessions or (), *list(self._sessions_in_threads.values())):
            for session in sessions:
                session.cancel()

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """Gives a pool's thread the attempt's thread-locals and connections."""
        thread_locals = locals.of_this_thread()
        thread_locals.put_in(self.loop_locals | self._sync_locals)
        try:
            with self.noting_subprocesses(), self.own_sessions().in_use(may_wait=True):
                yield
        finally:
            self._sync_locals = thread_locals.take_out()

    @contextmanager
    def with_sessions_of_its_own(self, *, may_wait: bool) -> Iterator[None]:
        pool = self.host.connections
        sessions = Sessions(pool, pool.reserve if self.keeps_a_connection else pool.permits)
        self._sessions_in_threads[id(sessions)] = sessions
        try:
            with sessions.in_use(may_wait=may_wait):
                yield
        finally:
            del self._sessions_in_threads[id(sessions)]
            sessions.end()

    def run_aside(self, call: Callable[[], T]) -> T:
        with self.with_sessions_of_its_own(may_wait=True):
            return call()

    @contextmanager
    def noting_subprocesses(self) -> Iterator[None]:
        children = subprocesses.of_this_thread()
        children.new()
        self._children_of_threads.add(children)
        try:
            yield
        finally:
            self._children_of_threads.discard(children)
            self.subprocesses += children.new()

    def has_threads_at_work(self) -> bool:
        """After a stop. They get a moment before the log names them."""
        if not (self.attempt.is_interrupted and threads.left_at_work(self.attempt)):
            return False
        if not self._has_warned and time.monotonic() > self.attempt.slot.asked_at + 0.5:
            self._has_warned = True
            threads.warn_of(self.attempt)
        return True

    def may_have_subprocesses(self) -> bool:
        for children in list(self._children_of_threads):
            self.subprocesses += children.new()
        return bool(self.subprocesses or self.attempt.has_marked or self.host.strays)

    def kill_subprocesses(self) -> None:
        """With their statements. It blocks."""
        attempt, fence = self.attempt, self.attempt.job.fence
        self.note_unmarked()
        started, self.subprocesses = self.subprocesses, []
        started += self._own_strays()
        managed = subprocesses.managed_among(started)
        if managed and attempt.is_interrupted:
            self._wait_for_neighbours()
        if subprocesses.kill_those_of(fence, started if attempt.is_interrupted else set(started) - managed):
            with self.with_sessions_of_its_own(may_wait=False):
                end_statements(f"{attempt.host.mark} {fence}", fence)

    def _wait_for_neighbours(self) -> None:
        """A pool's workers may be at a stopped body's work, but serve its neighbours too. The grace bounds this."""
        self.host.retire_for("a stopped body left processes of `multiprocessing` running")
        while not all(each.is_over or each.is_interrupted for each in list(self.host.attempts.values())):
            time.sleep(LOOK_EVERY)

    def note_unmarked(self) -> bool:
        """Whether it has started a process whose orphans would have no mark."""
        self.attempt.has_unmarked |= any(subprocesses.mark_of(each) is None for each in list(self.subprocesses))
        return self.attempt.has_unmarked

    def _own_strays(self) -> list[psutil.Process]:
        """One that may be a neighbour's is left to the last attempt that may have started it."""
        attempt, strays, own = self.attempt, self.host.strays, []
        if not strays:
            return []
        others = [each for each in list(self.host.attempts.values()) if not (each is attempt or each.is_over)]
        rivals = [
            each for each in others if not attempt.has_unmarked or cast(SharedExecutor, each.executor).note_unmarked()
        ]
        first_rival_at = min((each.slot.started for each in rivals), default=float("inf"))
        for stray in list(strays):
            born_at = subprocesses.birth_of(stray)
            if born_at is None or subprocesses.mark_of(stray):
                strays.discard(stray)
            elif attempt.slot.started - subprocesses.TICK <= born_at < first_rival_at:
                own.append(stray)
        return own
