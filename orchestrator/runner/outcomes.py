"""From what a body has returned or raised to its attempt's ending."""

import asyncio
from typing import Any

from orchestrator.definitions.definition import Definition
from orchestrator.definitions.durations import poll_after, retry_after
from orchestrator.engine import endings, unreadable
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job
from orchestrator.errors import Permanent, PollAgain, Retry, Stopped, Unreadable
from orchestrator.models import Outcome

STOPS = Stopped, asyncio.CancelledError
AFTER_UNREADABLE = 10.0
"""Longer than for a body that has not begun, since each try repeats what it did before."""
NO_RETRY_LEFT = ", but its `retries` allow no more. Raise them, or raise PollAgain, which spends none"


class _BadResult(Exception):
    """The result cannot be stored. Another run would only repeat the body's effects."""


def encode(definition: Definition, value: Any) -> str:
    try:
        return definition.signature.encode_result(value)
    except Exception as error:
        raise _BadResult from error


def of(exception: BaseException, job: Job, definition: Definition) -> Ending:
    try:
        return _judge(exception, job, definition)
    except Exception as error:  # such as a delay that is none
        return endings.raised(error, permanent=True)


def _judge(exception: BaseException, job: Job, definition: Definition) -> Ending:
    if isinstance(exception, _BadResult) and exception.__cause__ is not None:
        return endings.raised(exception.__cause__, permanent=True)
    causes = list(endings.leaves(exception))
    for cause in causes:
        if isinstance(cause, Permanent):
            return endings.raised(exception, named_after=cause, permanent=True)
    for cause in causes:
        if isinstance(cause, Unreadable):  # such as its context
            delay = unreadable.note(job.task, cause, AFTER_UNREADABLE)
            return Ending(Outcome.HANDED_BACK, error=str(cause), error_type="Unreadable", delay=delay)
    polls, retries = ([each for each in causes if isinstance(each, kind)] for kind in (PollAgain, Retry))
    if len(polls) == len(causes):
        return Ending(Outcome.POLL, delay=min(poll_after(each.after) for each in polls))
    delays = [after for each in retries if (after := retry_after(each.after)) is not None]
    ending = endings.raised(exception, permanent=not _may_be_retried(exception, definition.with_defaults().retry_on))
    if delays:
        ending.delay, ending.has_own_delay = max(delays), True
    if retries and job.failures >= job.retries:
        ending.error = f"{ending.error}{NO_RETRY_LEFT}"
    return ending


def failure_in(ending: Ending) -> BaseException | None:
    if ending.outcome not in (Outcome.ERROR, Outcome.TIMEOUT):
        return None
    return TimeoutError(ending.error) if ending.exception is None else ending.exception


def _may_be_retried(exception: BaseException, retry_on: tuple[type[BaseException], ...] | None) -> bool:
    """A group is, if each of its members would be."""
    if retry_on is None or isinstance(exception, retry_on):
        return True
    return all(isinstance(each, (Retry, PollAgain, *retry_on)) for each in endings.leaves(exception))
