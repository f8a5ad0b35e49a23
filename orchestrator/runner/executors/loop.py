"""Runs an `io_bound` `async def` as a task of a shared process's event loop."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import ThreadSensitiveContext

from orchestrator.errors import InvalidState
from orchestrator.patches.running_loop import hidden_loop
from orchestrator.runner import exiting
from orchestrator.runner.current import running
from orchestrator.runner.executors.base import Captured, capture, capture_awaited, run_to_end
from orchestrator.runner.executors.kept_loop import attempt_of
from orchestrator.runner.executors.sharing import SharedExecutor
from orchestrator.runner.middleware import MiddlewareStack
from orchestrator.runner.thread_pool import ThreadPool, settle
from orchestrator.store import database

T = TypeVar("T")
NO_CONTEXT = Context()

_routing: list[tuple[ContextVar[Any], Any]] = []
"""The context variables that lead a body's synchronous calls to its own executor."""
_kept_by_middleware: dict[str, set[str]] = {}
"""By task, the aliases on which a middleware last kept its connection, as for a transaction."""
_queueing = threading.Lock()


def prepare(loop: asyncio.AbstractEventLoop) -> None:
    def route() -> None:
        database.sync_thread.set(_InPlace())
        run_to_end(ThreadSensitiveContext(executor=_SyncCalls()).__aenter__())  # type: ignore[call-arg,no-untyped-call,unused-ignore]

    (context := Context()).run(route)
    _routing[:] = context.items()
    loop.set_default_executor(ThreadPool())


def begin_all(executors: Sequence[Any]) -> None:
    asyncio.get_running_loop().set_task_factory(_create_task)  # an earlier body may have set its own
    for executor in executors:
        executor.begin()


class LoopExecutor(SharedExecutor):
    _sync_calls: deque[tuple[Future[Any], Callable[[], Any]]] | None = None

    def begin(self) -> None:
        """In the loop's thread."""
        self.tasks: set[asyncio.Task[Any]] = set()
        self._task = asyncio.Task(Steps(self._run(), self), loop=self.host.loop, context=self.attempt.context)

    async def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Captured:
        if self.attempt.is_interrupted:
            return None, asyncio.CancelledError()
        value, error = capture(function, args, kwargs)
        return await capture_awaited(value) if inspect.isawaitable(value) else (value, error)

    def interrupt(self) -> None:
        attempt, task = self.attempt, self._task
        self.host.loop.call_soon_threadsafe(lambda: attempt.is_stoppable and task.cancel(), context=NO_CONTEXT)

    async def wind_down(self) -> None:
        attempt = self.attempt
        if self._task.cancelling():  # by the body itself, perhaps with no await since
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)

        def goes_on(has_tasks: bool) -> bool:
            self.host.monitor.linger(attempt, has_tasks)
            if is_waiting := not has_tasks and bool(self.calls or self.has_threads_at_work()):
                self._unblock_calls()
            return has_tasks or is_waiting

        if self.tasks or self.calls or attempt.is_interrupted:
            await self.cancel_leftovers(lambda: [task for task in self.tasks if not task.done()], goes_on)

    async def stop_leftovers(self) -> None:
        self.subprocesses += self.host.loop_children.new()
        if self.may_have_subprocesses():
            await self._wait_for(self.host.threads.run(self.kill_subprocesses, is_urgent=True))
        if self.keeps_a_connection:
            await self._wait_for(self.call_in_turn(self.close_sessions))
        self.close_sessions()

    async def block(self, step: Callable[[], T], *, is_transfer: bool = False) -> T:
        if is_transfer:
            transfer: Future[T] = self.host.threads.run(partial(self.run_aside, step), is_urgent=True)
            return await asyncio.wrap_future(transfer)
        return await self._wait_for(self.call_in_turn(partial(copy_context().run, step)))  # type: ignore[no-any-return]

    async def enter_middleware(self, around: MiddlewareStack) -> BaseException | None:
        """As in a child, a middleware runs in the body's thread and may use the database."""
        name = self.attempt.job.name
        if aliases := _kept_by_middleware.get(name):
            await asyncio.wrap_future(self.call_in_turn(partial(self._take_permits, aliases)))
        with self.in_place():
            error = around.enter()
        _kept_by_middleware[name] = {each.wrapper.alias for each in self.sessions or () if each.wrapper.connection}
        return error

    def exit_middleware(self, around: MiddlewareStack, error: BaseException | None) -> BaseException | None:
        with self.in_place():
            return around.exit(error)

    def call_in_turn(self, call: Callable[[], Any]) -> Future[Any]:
        """The attempt's `sync_to_async` calls run one at a time, on whichever thread is free."""
        future = self.expect(Future[Any]())
        with _queueing:
            self._sync_calls = self._sync_calls or deque()
            self._sync_calls.append((future, call))
            is_first = len(self._sync_calls) == 1
        if is_first:
            self.host.threads.run(partial(self._work_through, self._sync_calls), is_urgent=self.keeps_a_connection)
        return future

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Lets the event loop's thread use the database. Every body on the loop waits meanwhile."""
        is_busy = any(not call.done() for call, _ in list(self._sync_calls or ()))
        if is_busy and any(session.is_in_transaction for session in self.sessions or ()):
            raise InvalidState(
                "Another call of this body is using its transaction. Await this one too, as with aenqueue."
            )
        sessions = self.with_sessions_of_its_own if is_busy else self.own_sessions().in_use
        with hidden_loop(), sessions(may_wait=False):
            yield

    async def _run(self) -> None:
        attempt = self.attempt
        try:
            for variable, value in _routing:
                variable.set(value)
            self.host.hand_in(attempt, await attempt.run())
        except BaseException as exception:
            exiting.for_own_error(exception)

    def _work_through(self, calls: deque[tuple[Future[Any], Callable[[], Any]]]) -> None:
        has_more = True
        while has_more:
            future, call = calls[0]
            settle(future, self.in_this_thread()(call))
            with _queueing:
                calls.popleft()
                has_more = bool(calls)

    def _unblock_calls(self) -> None:
        """After a stop, a synchronous call may be waiting for a subprocess."""
        if self.attempt.is_interrupted and self.may_have_subprocesses() and self.subprocesses:
            self.expect(self.host.threads.run(self.kill_subprocesses, is_urgent=True))

    def _take_permits(self, aliases: set[str]) -> None:
        for session in self.own_sessions():
            if session.wrapper.alias in aliases:
                session.take_permit()
                session.is_reserved = True

    async def _wait_for(self, call: Future[T]) -> T:
        """Through any cancel, which a body's leftovers may still send."""
        waiting = asyncio.wrap_future(call)
        while not waiting.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(waiting)
        return waiting.result()


class Steps(Coroutine[Any, Any, Any]):
    """Drives a coroutine. From each resumption to the next `await`, the loop's thread is the attempt's alone."""

    __slots__ = "_attempt", "_coroutine", "_executor"

    def __init__(self, coroutine: Any, executor: LoopExecutor) -> None:
        self._coroutine, self._executor, self._attempt = coroutine, executor, executor.attempt

    def send(self, value: Any, resume: Callable[[Any], Any] | None = None) -> Any:
        executor, attempt = self._executor, self._attempt
        host = executor.host
        if executor.loop_locals:
            host.loop_locals.put_in(executor.loop_locals)
        host.note_strays()
        host.monitor.step(attempt)
        try:
            return (resume or self._coroutine.send)(value)
        finally:
            host.monitor.stepped(attempt)
            executor.loop_locals = host.loop_locals.take_out()
            executor.subprocesses += host.loop_children.new()

    def throw(self, exception: Any, *_: Any) -> Any:
        return self.send(exception, self._coroutine.throw)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        """asyncio and anyio look into a task's coroutine."""
        return getattr(self._coroutine, name)


class _SyncCalls(concurrent.futures.Executor):
    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return _present().call_in_turn(partial(call, *args, **kwargs))


class _InPlace(concurrent.futures.Executor):
    """For `enqueue` and contexts, whose caller on the loop waits for the answer anyway."""

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = Future[T]()
        with _present().in_place():
            future.set_result(call(*args, **kwargs))
        return future


def _present() -> LoopExecutor:
    attempt = running.get()
    if attempt is None or attempt.is_over or not isinstance(attempt.executor, LoopExecutor):
        raise InvalidState("The attempt that began this call is over.")
    return attempt.executor


def _create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    executor = (attempt := attempt_of(options)) and attempt.executor
    if not (isinstance(executor, LoopExecutor) and asyncio.iscoroutine(coroutine)):
        return asyncio.Task(coroutine, loop=loop, **options)
    task = asyncio.Task(Steps(coroutine, executor), loop=loop, **options)
    executor.tasks.add(task)
    task.add_done_callback(executor.tasks.discard)
    return task
