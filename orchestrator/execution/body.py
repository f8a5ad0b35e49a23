"""Runs a task's function, and lets the supervisor interrupt it."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import async_to_sync

from orchestrator import logs, tracing
from orchestrator.definitions.definition import Definition
from orchestrator.definitions.durations import seconds
from orchestrator.errors import Permanent, PollAgain, Stopped
from orchestrator.execution import endings
from orchestrator.execution.current import Attempt, Progress
from orchestrator.execution.endings import Ending
from orchestrator.execution.stored_context import StoredContext
from orchestrator.execution.supervise.seat import Seat
from orchestrator.models import Outcome, Task


class LiveAttempt(Attempt):
    def __init__(self, task: Task, fence: int, seat: Seat) -> None:
        self.task_id = str(task.id)
        self.number = task.attempts
        self.fence = fence
        self.context = StoredContext(task.id, fence)
        self.process_context = StoredContext(task.parent_id, fence) if task.parent_id else None
        self._slot = seat.slot

    def heartbeat(self) -> None:
        self._slot.beat(self.fence)

    def _report(self, progress: Progress) -> None:
        self._slot.beat(self.fence, progress)


def run(definition: Definition, task: Task, fence: int, seat: Seat) -> Ending:
    """When this returns, the body and its subprocesses have stopped."""
    Attempt.on_worker = LiveAttempt(task, fence, seat)
    try:
        with logs.working_on(task.id, task.parent_id):
            ending = _call(definition, task, seat)
    finally:
        Attempt.on_worker = None
    if os.getpid() != seat.slot.pid:
        os._exit(0 if ending.outcome == Outcome.COMPLETED else 1)  # a fork of the body, which must not finish it
    if seat.interrupted:
        seat.die_if_threads_remain()
        trace = ending.traceback
        ending = endings.stopped(seat.stop, task)
        ending.traceback = trace
    seat.leave_body()
    ending.progress = seat.slot.progress()
    return ending


def _call(definition: Definition, task: Task, seat: Seat) -> Ending:
    try:
        with tracing.continued(task.trace, task.name, str(task.id)):
            value = _invoke(definition, task, seat)
    except PollAgain as poll:
        return _polling(poll)
    except BaseException as exception:
        return endings.raised(exception, permanent=isinstance(exception, Permanent))
    try:
        return Ending(Outcome.COMPLETED, definition.signature.encode_result(value))
    except Exception as exception:
        return endings.raised(exception, permanent=True)  # another run would only repeat its effects


def _invoke(definition: Definition, task: Task, seat: Seat) -> Any:
    call = definition.signature.decode_call(task.arguments)
    try:
        if inspect.iscoroutinefunction(definition.function):
            return async_to_sync(_interruptible)(lambda: definition.function(*call.args, **call.kwargs), seat)
        seat.on_stop(_raise_stopped)
        return definition.function(*call.args, **call.kwargs)
    finally:
        seat.on_stop(None)


def _raise_stopped() -> None:
    raise Stopped


async def _interruptible(body: Callable[[], Awaitable[Any]], seat: Seat) -> Any:
    """The loop runs in another thread, so a stop reaches the body as asyncio's cancellation."""
    loop, running = asyncio.get_running_loop(), asyncio.current_task()
    assert running
    # asgiref leaves this thread idle until a garbage collection, and it must not pass for one of the body's.
    threading.current_thread().name = "orchestrator-loop"
    seat.on_stop(lambda: loop.call_soon_threadsafe(running.cancel))
    try:
        return await body()
    finally:
        seat.on_stop(None)


def _polling(poll: PollAgain) -> Ending:
    try:
        return Ending(Outcome.POLL, poll_after=seconds("The delay of PollAgain", poll.after))
    except (TypeError, ValueError) as error:
        return endings.raised(error, permanent=True)
