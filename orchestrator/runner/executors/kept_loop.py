"""The one event loop on which a child runs its `async def` bodies, so that their clients can outlive them."""

import asyncio
import atexit
import os
from collections.abc import Coroutine
from typing import Any, TypeVar
from weakref import WeakSet

from orchestrator.patches import loop_timers
from orchestrator.runner.current import running
from orchestrator.runner.thread_pool import ThreadPool

T = TypeVar("T")


class KeptLoop:
    """It runs in the body's own thread, and only while a body does."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.is_spoiled = False
        self._lasting: WeakSet[asyncio.Task[Any]] = WeakSet()
        """The tasks that belong to no body, such as those of the child's set-up."""
        self._timers: WeakSet[asyncio.TimerHandle] = WeakSet()
        self.threads = ThreadPool()
        loop_timers.install(self.loop, lambda timer: self._timers.add(timer) if running.get() else None)
        self.tidy()
        atexit.register(self.loop.close)

    @property
    def may_have_leftovers(self) -> bool:
        return bool(self._timers or self._is_altered() or self.leftovers())

    def leftovers(self) -> set[asyncio.Task[Any]]:
        return {task for task in asyncio.all_tasks(self.loop) if task not in self._lasting}

    def lasting_task(self, coroutine: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        self._lasting.add(task := asyncio.Task(coroutine, loop=self.loop, **options))
        return task

    def tidy(self) -> None:
        self.is_spoiled |= self.loop.is_running()
        for timer in list(self._timers):
            timer.cancel()
        self._timers.clear()
        if not self.loop.is_closed():
            self.loop.set_task_factory(self._create_task)
            self.loop.set_exception_handler(None)

    def _is_altered(self) -> bool:
        loop = self.loop
        return loop.is_running() or loop.get_task_factory() != self._create_task or bool(loop.get_exception_handler())

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        if attempt_of(options) is None:
            return self.lasting_task(coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)


def attempt_of(options: dict[str, Any]) -> Any:
    """Of a task that is being created with these options."""
    context = options.get("context")
    attempt = running.get() if context is None else context.get(running)
    return None if attempt is None or attempt.is_over else attempt


# A fork keeps its parent's, since closing that would take the parent's sockets off their shared selector.
_by_process: dict[int, KeptLoop] = {}


def of_this_process() -> KeptLoop:
    kept = _by_process.get(os.getpid())
    if kept is None or kept.is_spoiled or kept.loop.is_closed():
        kept = _by_process[os.getpid()] = KeptLoop()
    kept.loop.set_default_executor(kept.threads)  # a body may have set its own
    return kept
