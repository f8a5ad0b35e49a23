"""What an attempt's stages ask of their executor, and what the executors have in common."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.errors import Stopped
from orchestrator.runner.middleware import MiddlewareStack
from orchestrator.store import database, sql

if TYPE_CHECKING:
    from orchestrator.runner.attempt import Attempt

logger = logging.getLogger(__name__)

T = TypeVar("T")
Captured = tuple[Any, BaseException | None]
"""What a body has returned, or else raised."""
LOOK_EVERY, RETRY_EVERY = 0.005, 0.2
CANCELED = (
    "Task %s left asyncio tasks running, which are canceled with it: %s. If they keep up a pool or a client that later "
    "bodies need, open that in an `async def` receiver of `child_started`."
)


class Executor:
    """One attempt's. The defaults are for a body that may block its thread."""

    lends_in: object = None
    """The thread whose own connections the body has on loan."""
    keeps_a_connection = False

    def __init__(self, attempt: "Attempt") -> None:
        self.attempt = attempt
        self.calls: set[Future[Any]] = set()
        """The synchronous ones that the body has made from a loop, and that the attempt must wait for."""

    def enter(self) -> None:
        """Isolates the attempt."""

    async def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Captured:
        raise NotImplementedError

    def interrupt(self) -> None:
        raise Stopped

    async def wind_down(self) -> None:
        """Ends what the body has left on its event loop."""

    async def stop_leftovers(self) -> None:
        """Returns when its subprocesses are dead and, after a stop, its threads have ended."""

    async def leave(self) -> None:
        """Takes back what `enter` has lent."""

    async def block(self, step: Callable[[], T], *, is_transfer: bool = False) -> T:
        """Runs a step that may block. A stop abandons a transfer of a payload."""
        return step()

    async def enter_middleware(self, around: MiddlewareStack) -> BaseException | None:
        return around.enter()

    def exit_middleware(self, around: MiddlewareStack, error: BaseException | None) -> BaseException | None:
        return around.exit(error)

    def run_aside(self, call: Callable[[], T]) -> T:
        """In a pool's thread, for `to_thread`."""
        return call()

    def noting_subprocesses(self) -> AbstractContextManager[None]:
        """Those that the calling thread starts in the block are the attempt's."""
        return nullcontext()

    def expect(self, call: Future[T]) -> Future[T]:
        self.calls.add(call)
        call.add_done_callback(self.calls.discard)
        return call

    async def cancel_leftovers(
        self, left: Callable[[], Collection[asyncio.Task[Any]]], goes_on: Callable[[bool], bool]
    ) -> None:
        """Cancels the tasks that are `left`, and waits for as long as `goes_on`, which is told whether any still is."""
        canceled: set[asyncio.Task[Any]] = set()
        pause = 0.0
        while goes_on(bool(tasks := set(left()))):
            if fresh := tasks - canceled:
                self._warn_of(fresh)
            for task in fresh:
                task.cancel()
            canceled |= fresh
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(pause)
            pause = LOOK_EVERY

    def _warn_of(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        """Not after a stop, which leaves tasks behind in any program."""
        name, unasked = self.attempt.job.name, [task for task in tasks if not task.cancelling()]
        if unasked and not self.attempt.is_interrupted and not (warned := _warnings_about(name)):
            names = (f"{task.get_name()} ({getattr(task.get_coro(), '__qualname__', '?')})" for task in unasked[:10])
            warned.append(name)
            logger.warning(CANCELED, name, ", ".join(sorted(names)))


@cache
def _warnings_about(task_name: str) -> list[str]:
    return []


def capture(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Captured:
    """Its value may be an awaitable even for a `def`, such as a plain decorator around an `async def`."""
    try:
        return function(*args, **kwargs), None
    except BaseException as exception:
        return None, exception


async def capture_awaited(body: Awaitable[Any]) -> Captured:
    try:
        return await body, None
    except BaseException as exception:
        return None, exception


def run_to_end(stages: Coroutine[Any, Any, T]) -> T:
    try:
        stages.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("An executor that blocks has awaited.")


def end_statements(mark: str | None, fence: int) -> None:
    """Those of killed subprocesses and broken connections, which PostgreSQL would run to their end."""
    while True:
        try:
            if sql.call("end_sessions", mark, sql.array([fence]), None):
                return
        except database.OUTAGES:
            if database.connection().in_atomic_block:
                raise
            database.connection().close()
            time.sleep(RETRY_EVERY)
