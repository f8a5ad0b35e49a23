"""Runs an `io_bound` `def` on a thread of a shared process."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.errors import Stopped
from orchestrator.patches.running_loop import get_running_loop, set_running_loop
from orchestrator.patches.thread_interrupts import raise_in
from orchestrator.runner import exiting, thread_pool
from orchestrator.runner.executors.base import LOOK_EVERY, Captured, capture, capture_awaited, run_to_end
from orchestrator.runner.executors.sharing import SharedExecutor


class ThreadExecutor(SharedExecutor):
    needs_permits = False

    def begin(self) -> None:
        self.host.body_threads.run(self._run, is_urgent=True).add_done_callback(exiting.unless_done)

    async def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Captured:
        value, error = capture(function, args, kwargs)
        return asyncio.run(capture_awaited(value)) if inspect.isawaitable(value) else (value, error)

    def interrupt(self) -> None:
        raise_in(self._thread, Stopped)

    async def wind_down(self) -> None:
        raise_in(self._thread, None)
        if get_running_loop():
            set_running_loop(None)
            self.host.retire_for("a body left an event loop running")

    async def stop_leftovers(self) -> None:
        self.close_sessions()
        while True:
            is_last = not self.has_threads_at_work()
            self.host.wait_for_strays()
            if self.may_have_subprocesses():
                self.kill_subprocesses()
            if is_last:
                return
            time.sleep(LOOK_EVERY)

    def _run(self) -> None:
        attempt, self._thread = self.attempt, threading.get_ident()
        with self.in_this_thread():
            sessions = self.own_sessions()
            ending = attempt.context.run(run_to_end, attempt.run())
        sessions.end()
        if attempt.is_interrupted:  # the exception may have struck inside a lock that this thread would keep for good
            thread_pool.retire_this_thread()
        self.host.hand_in(attempt, ending)
