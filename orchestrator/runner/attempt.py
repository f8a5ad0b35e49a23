"""The stages of every attempt, on every executor: load, enter, call, wind down, leave and store.

They are a coroutine, so that they can share a shared process's event loop. The other executors block instead of
awaiting, and run the coroutine to its end in one step.
"""

import os
import threading
import time
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from django.db import Error, connections

from orchestrator import logs, signals
from orchestrator.conf import settings
from orchestrator.definitions.definition import Definition
from orchestrator.definitions.signature import Input
from orchestrator.engine import endings, unreadable
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job
from orchestrator.errors import Unreadable
from orchestrator.line.gate import CONTROL
from orchestrator.models import Outcome
from orchestrator.runner import atomic, middleware, outcomes, receivers
from orchestrator.runner.current import running
from orchestrator.runner.isolation import threads
from orchestrator.runner.isolation.baseline import Baseline
from orchestrator.runner.logbook import LogBuffer
from orchestrator.runner.slot import Slot
from orchestrator.runner.stored_current import StoredCurrent
from orchestrator.store import sealing

if TYPE_CHECKING:
    from orchestrator.runner.executors.base import Executor

LONGEST_KEPT = 200


class Host:
    """What attempts need from the program that runs them. This base class serves the inline engine."""

    baseline: Baseline
    mark: str | None = None
    """The application_name of its sessions. Only a worker's process has one, and lets a body have all of itself."""
    retiring_for: str | None = None
    """Why it takes no more work, and is to be replaced."""
    lasting_subprocesses: Collection[Any] = ()
    """Those that loading the project has started."""

    def __init__(self) -> None:
        self.pid = os.getpid()

    def retire_for(self, reason: str | None) -> None:
        self.retiring_for = self.retiring_for or reason

    def note_start(self, job: Job) -> None:
        """The body is about to run."""


class Attempt:
    is_over = is_interrupted = has_completed = has_marked = has_unmarked = left_transaction_open = False
    logbook: LogBuffer | None = None
    _interrupt: Callable[[], object] | None = None

    def __init__(self, job: Job, definition: Definition, slot: Slot, host: Host, executor: type["Executor"]) -> None:
        self.job, self.definition, self.slot, self.host = job, definition, slot, host
        self.at_work: dict[Any, bool] = {}
        """Its threads and its jobs in pools that have not ended, and whether each is a library's upkeep."""
        self.context = host.baseline.new_context()
        self.context.run(self.join)
        self._handing_over_stop = threading.RLock()
        self.executor = executor(self)

    @cached_property
    def current(self) -> StoredCurrent:
        return StoredCurrent(self)

    async def run(self) -> Ending:
        """In `context`. When this returns, the body and all that it has started have stopped."""
        job, executor = self.job, self.executor
        ending = await self._load()
        if ending is None:
            self.host.note_start(self.job)
            executor.enter()
            ending = await self._run_traced()
            await executor.leave()
        self.end_turn()
        if self.left_transaction_open and ending.outcome == Outcome.COMPLETED:
            ending = endings.raised(RuntimeError("The body left a transaction open, so its writes were rolled back."))
        if ending.result and not job.atomic:
            ending.result = await self._store(ending.result)
        self.has_completed |= ending.outcome == Outcome.COMPLETED and not ending.is_undone
        ending.log = self.slot.logged()
        return ending.of(job.task, job.fence, job.ticket)

    async def call_body(self) -> Ending:
        """Inside the project's middleware. What the body returns or raises is captured once, by the executor."""
        executor, around = self.executor, self.middleware()
        result = error = None
        try:
            try:
                self.on_stop(executor.interrupt)
                error = await executor.enter_middleware(around) if around else None
                if error is None:
                    value, error = await executor.call(self.definition.function, *self._arguments())
                    result = outcomes.encode(self.definition, value) if error is None else None
            finally:
                self.on_stop(None)
        except BaseException as exception:  # a stop that struck between the stages, or a value that does not fit
            error = exception
        if os.getpid() != self.host.pid:
            os._exit(error is not None)  # a fork of the body, which must not finish the attempt
        await executor.wind_down()
        if around:
            error = executor.exit_middleware(around, error)
        return await self.stop_leftovers(
            Ending(Outcome.COMPLETED, result) if error is None else outcomes.of(error, self.job, self.definition)
        )

    async def stop_leftovers(self, ending: Ending) -> Ending:
        """Ends the supervised time. A stop that has reached the body takes the place of the body's own ending."""
        await self.executor.stop_leftovers()
        self.slot.is_supervised = False
        if self.is_interrupted:
            trace, ending = ending.traceback, self.slot.stopped()
            ending.traceback = trace
        ending.progress, ending.log = self.slot.progress(), self.slot.logged()
        return ending

    def middleware(self) -> middleware.MiddlewareStack | None:
        chain = None if self.job.queue == CONTROL else middleware.configured()  # bulk work is not the project's
        return middleware.MiddlewareStack(chain, self.current, self._captured) if chain else None

    def join(self) -> None:
        """Makes the calling context work for this attempt."""
        running.set(self)
        logs.set_ids(self.job.task, self.job.process)

    def on_stop(self, interrupt: Callable[[], object] | None) -> None:
        """Sets what delivers the supervisor's stop. It is called once at most."""
        with self._handing_over_stop:
            self._interrupt = interrupt
        if interrupt and self.slot.stop:
            self.deliver_stop()

    def deliver_stop(self) -> None:
        with self._handing_over_stop if not self.is_interrupted else threading.Lock():
            if self._interrupt and self.slot.stop and not self.is_interrupted:
                self.is_interrupted = True
                self._interrupt()

    @property
    def is_stoppable(self) -> bool:
        return self._interrupt is not None

    def beat(self) -> bool:
        """False for a thread that the body has left behind, since the slot may be another attempt's by now."""
        if is_own := self.slot.fence == self.job.fence:
            self.slot.heartbeat = time.monotonic()
        return bool(is_own)

    def note_connection(self, wrapper: Any) -> None:
        """So that its statement can be ended after a kill, even if the project names its sessions itself."""
        ours = connections.settings[settings().database]
        is_same_server = all(wrapper.settings_dict[name] == ours[name] for name in ("HOST", "PORT"))
        if self.slot.fence == self.job.fence and wrapper.vendor == "postgresql" and is_same_server:
            self.slot.note_backend(wrapper.connection.info.backend_pid)

    def end_turn(self) -> None:
        self.is_over = True
        if threads.connected:
            threads.close_connections()

    def close(self) -> None:
        """These refer back to the attempt, which would otherwise be left to the garbage collector."""
        del self.context, self.executor.attempt
        vars(self).pop("current", None)

    async def _load(self) -> Ending | None:
        """Gives an ending if the body cannot begin."""
        job = self.job
        try:
            if sealing.is_in_a_file(job.arguments):
                self._input = await self._stoppably(partial(sealing.unseal, job.arguments))
            else:
                self._input = sealing.unseal(job.arguments)
            self._captured = middleware.load(sealing.unseal(job.captured)) if job.captured else {}
        except Unreadable as error:
            return await self.stop_leftovers(endings.unbegun(unreadable.note(job.task, error)))
        except BaseException as error:
            return await self.stop_leftovers(endings.raised(error))
        if len(job.arguments) > LONGEST_KEPT:
            self.job = job._replace(arguments="")
        return None

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        text, self._input = self._input, ""
        return self.definition.signature.decode_call(Input(text, self.job.by_position))

    async def _run_traced(self) -> Ending:
        """Tracing and Sentry cover the receivers, an atomic body's commit and its hooks too."""
        chain = middleware.built_in_for(self._captured)
        telemetry = middleware.MiddlewareStack(chain, self.current, self._captured) if chain else None
        if telemetry and (error := telemetry.enter()) is not None:
            ending = await self.stop_leftovers(endings.raised(error))
        else:
            if signals.attempt_started.receivers:
                await self.executor.block(partial(receivers.started, self.job))
            ending = await (atomic.run(self) if self.job.atomic else self.call_body())
        if telemetry:
            telemetry.exit(outcomes.failure_in(ending))
        return ending

    async def _store(self, result: str) -> str:
        """The result goes to PostgreSQL if its file cannot be written, or if a stop comes meanwhile."""
        if not sealing.is_for_a_file(result):
            return sealing.seal(result)
        self.slot.is_supervised = True
        try:
            return await self._stoppably(partial(sealing.seal_payload, result, self.job.fence))
        except (Error, *outcomes.STOPS):
            return sealing.seal(result)
        finally:
            self.slot.is_supervised = False

    async def _stoppably(self, transfer: Callable[[], str]) -> str:
        try:
            self.on_stop(self.executor.interrupt)
            return await self.executor.block(transfer, is_transfer=True)
        finally:
            self.on_stop(None)
