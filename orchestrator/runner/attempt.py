"""The stages around every attempt, on a worker and in the inline engine alike."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import ClassVar, TypeVar

from orchestrator import logs
from orchestrator.definitions.definition import Definition
from orchestrator.definitions.progress import Progress
from orchestrator.engine import endings
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job, Verdict
from orchestrator.line.gate import CONTROL
from orchestrator.models import Outcome
from orchestrator.runner import atomic, current, middleware, receivers
from orchestrator.runner.body import Body, may_be_retried
from orchestrator.runner.logbook import Logbook
from orchestrator.runner.room import Defaults, Room
from orchestrator.runner.stored_context import StoredContext
from orchestrator.runner.supervision import Supervision

T = TypeVar("T")

_opening_a_logbook = threading.RLock()


class StoredCurrent(current.Current):
    _logbook: Logbook | None = None

    def __init__(self, job: Job, supervision: Supervision) -> None:
        self.task_id = job.task
        self.name = job.name
        self.labels = job.labels
        self.number = job.number
        self.fence = job.fence
        self.scheduled_for = datetime.fromisoformat(job.scheduled_for).astimezone(UTC) if job.scheduled_for else None
        self.context = StoredContext(job.task, job.fence)
        self.process_context = StoredContext(job.process, job.fence) if job.process else None
        self._supervision = supervision

    def heartbeat(self) -> None:
        self._supervision.beat(self.fence)

    def _report(self, progress: Progress) -> None:
        self._supervision.beat(self.fence, progress)

    def _keep(self, record: logging.LogRecord) -> None:
        if not self.is_over:
            with _opening_a_logbook:
                self._logbook = self._logbook or Logbook(partial(self._supervision.show_log, self.fence))
            self._logbook.keep(record)

    def _log(self) -> str | None:
        return self._logbook.text.decode() if self._logbook else None


class Visit:
    """One job's stay in a clean room: `run` its body, give the ending to an exchange, and `tell` of the verdict."""

    ROOM: ClassVar[type[Room]] = Room

    def __init__(self, definition: Definition, job: Job, supervision: Supervision, defaults: Defaults) -> None:
        self.has_completed = False
        self._ending: Ending | None = None
        self._current, self._captured = StoredCurrent(job, supervision), middleware.load(job.captured)
        room = self.ROOM(defaults, partial(_join, self._current, job), partial(supervision.note_connection, job.fence))
        chain = {} if job.queue == CONTROL else middleware.configured()  # bulk operations are not the project's work
        around = partial(middleware.around, chain, self._current, self._captured)
        self._body = Body(definition, job, supervision, room, around, self._current._log)

    def run(self) -> Ending:
        """When this returns, the body and all that it started have stopped."""
        self._in_the_room(self._attempt)
        self._body.supervision.end_statements()
        return self._conclude()

    def _conclude(self) -> Ending:
        job, ending = self._body.job, self._ending
        assert ending
        if self._body.room.left_transaction_open and ending.outcome == Outcome.COMPLETED:
            ending = endings.raised(RuntimeError("The body left a transaction open, so its writes were rolled back."))
        if ending.exception and not may_be_retried(ending.exception, self._body.definition.with_defaults().retry_on):
            ending.is_permanent = True
        self.has_completed |= ending.outcome == Outcome.COMPLETED and not ending.is_undone
        ending.log = self._current._log()
        return ending.of(job.task, job.fence, job.ticket)

    def tell(self, ending: Ending, verdict: Verdict) -> None:
        if is_worth_telling(verdict):
            self._in_the_room(partial(receivers.ended, ending, verdict))
        self._body.room.close()

    def _in_the_room(self, work: Callable[[], T]) -> T:
        self._current.is_over = False
        value = self._body.room.run(work)
        self._current.is_over = True
        self._body.supervision.retire_for(self._body.room.spoiled_by)
        return value

    def _attempt(self) -> None:
        body = self._body
        with self._observed():
            receivers.started(body.job)
            self._ending, self.has_completed = atomic.run(body) if body.job.atomic else (body.run(), False)

    @contextmanager
    def _observed(self) -> Iterator[None]:
        """The block sets the ending. Tracing and Sentry cover the receivers, the commit and its hooks too."""
        trace = None
        try:
            with middleware.around(middleware.built_in_for(self._captured), self._current, self._captured):
                yield
                if (ending := self._ending) and ending.outcome in (Outcome.ERROR, Outcome.TIMEOUT):
                    trace = ending.exception.__traceback__ if ending.exception else None
                    raise ending.exception or TimeoutError(ending.error)
        except BaseException as exception:
            if self._ending is None:
                self._ending = self._body.supervision.leave_body() or endings.raised(exception)
            else:
                exception.__traceback__ = trace


def is_own(verdict: Verdict) -> bool:
    """While the program that ran an attempt lives, nobody else records any outcome for it but a loss."""
    return verdict.outcome is not None and (verdict.is_new or verdict.outcome != Outcome.LOST)


def is_worth_telling(verdict: Verdict) -> bool:
    return is_own(verdict) and (receivers.has_failed(verdict) or receivers.may_dawdle())


def _join(attempt: StoredCurrent, job: Job) -> None:
    current.running.set(attempt)
    logs.set_ids(job.task, job.process)
    logs.keeper.set(attempt._keep)
