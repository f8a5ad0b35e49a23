"""The threads behind a body's `sync_to_async` and `to_thread`, and those on which `def` bodies run."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from orchestrator.runner.current import running
from orchestrator.runner.isolation import threads

Job = tuple[Future[Any], Callable[[], Any]]
SIZE = 32
IDLE_FOR = 60
MOST_ASIDE = 200
"""Beyond so many waiters, another stands aside only if their wait has stalled. Each costs a thread."""

_pool_of: dict[int, "ThreadPool"] = {}
"""By the id of each thread that will take further jobs."""


class ThreadPool(ThreadPoolExecutor):
    """Runs `SIZE` jobs at once, not counting a `Waiter`'s. asyncio demands this base class, whose threads go unused."""

    def __init__(self) -> None:
        super().__init__()
        self.active = self.aside = 0
        self._queue: deque[Job] = deque()
        self._idle: list[SimpleQueue[Job]] = []
        self._lock = threading.Lock()

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """For the event loop."""
        attempt, call = running.get(), partial(job, *args, **kwargs)
        if attempt is None or attempt.is_over:
            return self.run(call)
        executor = attempt.executor
        submit = partial(self.run, is_urgent=executor.keeps_a_connection)
        return executor.expect(threads.submit_job(submit, partial(executor.run_aside, call)))

    def run(self, job: Callable[[], Any], *, is_urgent: bool = False) -> Future[Any]:
        """An urgent job begins at once."""
        future = Future[Any]()
        with self._lock:
            (self._queue.appendleft if is_urgent else self._queue.append)((future, job))
            if is_urgent or self.active < SIZE:
                self._begin_next()
        return future

    def shutdown(self, *_: object, **__: object) -> None:
        """It outlives a body that closes its loop."""

    def set_aside(self, count: int) -> None:
        with self._lock:
            self.active, self.aside = self.active - count, self.aside + count
            if self._queue and self.active < SIZE:
                self._begin_next()

    def _begin_next(self) -> None:
        if not self._idle:
            thread = threading.Thread(target=self._serve, args=[jobs := SimpleQueue[Job]()], name="body", daemon=True)
            Context().run(thread.start)
            self._idle.append(jobs)
        self.active += 1
        self._idle.pop().put(self._queue.popleft())

    def _serve(self, jobs: SimpleQueue[Job]) -> None:
        _pool_of[own := threading.get_ident()] = self
        while own in _pool_of:
            try:
                settle(*jobs.get(timeout=IDLE_FOR))
            except Empty:
                with self._lock:
                    if jobs in self._idle:
                        self._idle.remove(jobs)
                        retire_this_thread()
                continue
            with self._lock:
                self.active -= 1
                self._idle += [jobs] * (own in _pool_of)
                if self._queue and self.active < SIZE:
                    self._begin_next()


class Waiter:
    """A `with` block in which a pool's thread may have to wait for something that another job must give up."""

    _pool: ThreadPool | None = None

    def __enter__(self) -> "Waiter":
        return self

    def stand_aside(self, *, is_stalled: bool) -> None:
        pool = _pool_of.get(threading.get_ident())
        if pool and not self._pool and (is_stalled or pool.aside < MOST_ASIDE):
            pool.set_aside(1)
            self._pool = pool

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.set_aside(-1)


def retire_this_thread() -> None:
    """It ends after its present job."""
    _pool_of.pop(threading.get_ident(), None)


def settle(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            value = job()
        except BaseException as exception:
            future.set_exception(exception)
        else:
            future.set_result(value)
