"""Runs a body in the main thread of a child, or in a test's thread, with the whole program to itself."""

import asyncio
import ctypes
import inspect
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from asgiref.sync import ThreadSensitiveContext
from django.db import connections

from orchestrator.conf import settings
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Verdict
from orchestrator.patches.running_loop import get_running_loop, set_running_loop
from orchestrator.runner import exiting, receivers
from orchestrator.runner.current import running
from orchestrator.runner.executors import kept_loop
from orchestrator.runner.executors.base import (
    LOOK_EVERY,
    Captured,
    Executor,
    capture,
    capture_awaited,
    end_statements,
    run_to_end,
)
from orchestrator.runner.isolation import connections as loans
from orchestrator.runner.isolation import locals, subprocesses, threads
from orchestrator.store import database

T = TypeVar("T")
TIME_FOR_THREADS, TIME_TO_EXIT = 0.1, 1.0

_flush_c_streams = partial(ctypes.CDLL(None).fflush, None)


class MainThreadExecutor(Executor):
    may_have_statements = False
    """Sessions that the body has lost hold of may still be at work."""

    def run(self) -> Ending:
        return self.attempt.context.run(run_to_end, self.attempt.run())

    def tell(self, ending: Ending, verdict: Verdict) -> None:
        """The receivers have the attempt's context variables, and all else afresh."""
        attempt = self.attempt
        if receivers.is_worth_telling(verdict):
            attempt.is_over = False
            self.enter()
            attempt.context.run(receivers.ended, ending, verdict)
            run_to_end(self.leave())
            attempt.end_turn()
        attempt.close()

    def enter(self) -> None:
        self.lends_in, self._has_outer_loop = threading.current_thread(), get_running_loop() is not None
        self._locals, self._loop = locals.of_this_thread(), kept_loop.of_this_process()
        self._locals.take_out()  # process code may have left values there
        self._loans = loans.lend_all(self.attempt.note_connection)
        if self.attempt.host.mark:
            asyncio.set_event_loop(self._loop.loop)

    async def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Captured:
        value, error = capture(function, args, kwargs)
        self._forget_running_loop()
        return self._await(value) if value is not None and inspect.isawaitable(value) else (value, error)

    async def wind_down(self) -> None:
        """A plain body may have run the loop itself."""
        if self._loop.may_have_leftovers or self.calls:
            if not (self._loop.loop.is_closed() or self._loop.loop.is_running() or self._loop.is_spoiled):
                self._loop.loop.run_until_complete(self._loop.lasting_task(self._cancel_leftovers()))
            self._loop.tidy()
        if self._loop.is_spoiled:
            self.attempt.host.retire_for("a body left something on the event loop that would not stop")

    async def stop_leftovers(self) -> None:
        attempt, spared = self.attempt, self.attempt.host.lasting_subprocesses
        if not attempt.host.mark:
            return
        give_up = time.monotonic() + TIME_FOR_THREADS
        while attempt.is_interrupted and (spared or threads.left_at_work(attempt)):
            if time.monotonic() > give_up:
                self._exit()
            time.sleep(LOOK_EVERY)
        found_any, is_managed = subprocesses.kill_all_but(spared)
        self.may_have_statements |= found_any or attempt.is_interrupted
        if is_managed:
            attempt.host.retire_for("a body left processes of `multiprocessing` running")

    def end_statements(self) -> None:
        if self.may_have_statements:
            end_statements(self.attempt.host.mark, self.attempt.job.fence)
            self.may_have_statements = False

    async def leave(self) -> None:
        attempt, host = self.attempt, self.attempt.host
        self._forget_running_loop()
        try:
            if host.mark:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                random.seed(int.from_bytes(os.urandom(16)))
            host.baseline.process_state.restore()
            with suppress(OSError):  # such as a full disk, which another child would meet too
                sys.stdout.flush()
                sys.stderr.flush()
            _flush_c_streams()
        except Exception as error:
            host.retire_for(f"what a body changed cannot be undone ({error})")
        self._locals.take_out()
        for loan in self._loans:
            loan.end()
            attempt.left_transaction_open |= loan.was_left_open
        self.end_statements()

    def _await(self, body: Awaitable[Any]) -> Captured:
        """A stop reaches the body as asyncio's cancellation."""
        attempt, loop, wrappers, values = self.attempt, self._loop.loop, connections.all(), self._locals.visible()
        captured: list[Captured] = []

        def stand_in_for_this_thread() -> None:
            locals.of_this_thread().put_in(values)
            for wrapper in wrappers:
                connections[wrapper.alias] = wrapper

        async def main() -> None:
            database.sync_thread.set(sync_thread)
            async with ThreadSensitiveContext(executor=sync_thread):  # type: ignore[call-arg,no-untyped-call,unused-ignore]
                attempt.on_stop(partial(loop.call_soon_threadsafe, cancel))
                captured.append(await capture_awaited(body))
                attempt.on_stop(None)
                await self._cancel_leftovers()

        def cancel() -> None:
            if not captured:
                task.cancel()

        # Synchronous code, the ORM included, gets a thread that has the body's connections and transaction.
        sync_thread = _SyncThread(self, stand_in_for_this_thread)
        attempt.on_stop(None)
        for wrapper in wrappers:
            wrapper.inc_thread_sharing()
        task = self._loop.lasting_task(main())
        try:
            loop.run_until_complete(task)
        except BaseException as exception:  # from a signal's handler, or the SystemExit of another of the body's tasks
            cancel()
            loop.run_until_complete(task)
            return None, exception
        finally:
            sync_thread.shutdown()
            for wrapper in wrappers:
                wrapper.dec_thread_sharing()
        return captured[0]

    async def _cancel_leftovers(self) -> None:
        if not (self.calls or self._loop.leftovers()):
            return
        give_up = time.monotonic() + max(settings().stop_grace / 2, 0.1)

        def goes_on(has_tasks: bool) -> bool:
            self._loop.is_spoiled |= has_tasks and time.monotonic() > give_up
            return bool(self.calls) or (has_tasks and not self._loop.is_spoiled)

        await asyncio.sleep(0)  # so that one which was only just made begins, and can clean up
        await self.cancel_leftovers(self._loop.leftovers, goes_on)

    def _forget_running_loop(self) -> None:
        """As Playwright leaves one. Django would refuse the engine's queries meanwhile."""
        if get_running_loop() and not self._has_outer_loop:
            set_running_loop(None)
            self.attempt.host.retire_for("a body left an event loop running")

    def _exit(self) -> NoReturn:
        """A thread, or a process from the set-up, may still be at the body's work. The supervisor records the end."""
        threads.warn_of(self.attempt)
        subprocesses.kill_all_but(self.attempt.host.lasting_subprocesses)
        exiting.run_handlers(TIME_TO_EXIT)
        os.kill(os.getpid(), signal.SIGKILL)
        raise AssertionError


class _SyncThread(ThreadPoolExecutor):
    def __init__(self, executor: Executor, initializer: Callable[[], None]) -> None:
        super().__init__(1, "body-sync", initializer)
        self._executor = executor

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._executor.expect(super().submit(call, *args, **kwargs))


def _leave_to_the_parent() -> None:
    """A body's fork must neither use nor close the connections and the loop that it has inherited."""
    if running.get():
        loans.forget_all()
        asyncio.set_event_loop(kept_loop.of_this_process().loop)


os.register_at_fork(after_in_child=_leave_to_the_parent)
