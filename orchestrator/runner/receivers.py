"""Tells the project of each attempt's start and end: its log, and the receivers of `orchestrator.signals`."""

from uuid import UUID

from django.dispatch import Signal

from orchestrator import sentry, signals
from orchestrator.conf import settings
from orchestrator.engine import failures
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job, Verdict
from orchestrator.models import Outcome, State, Task


def started(job: Job) -> None:
    _send(signals.attempt_started, job.task, job.name, State.RUNNING, job.number)


def ended(ending: Ending, verdict: Verdict) -> None:
    exception = ending.exception if verdict.outcome == ending.outcome else None
    with sentry.scope(verdict.name, task_id=verdict.task):
        if has_failed(verdict):
            failures.log(verdict, f", attempt {verdict.attempts}", ending.error or str(verdict.outcome), exception)
        details = {"outcome": verdict.outcome, "exception": exception}
        _send(signals.attempt_ended, verdict.task, verdict.name, verdict.state, verdict.attempts, **details)


def has_failed(verdict: Verdict) -> bool:
    return verdict.outcome not in (Outcome.COMPLETED, Outcome.POLL)


def is_own(verdict: Verdict) -> bool:
    """While the program that ran an attempt lives, nobody else records any outcome for it but a loss."""
    return verdict.outcome is not None and (verdict.is_new or verdict.outcome != Outcome.LOST)


def is_worth_telling(verdict: Verdict) -> bool:
    return is_own(verdict) and (has_failed(verdict) or has_attempt_ended_receivers())


def has_attempt_ended_receivers() -> bool:
    """One may take any time, and no timeout covers it. So no other task may start before it has run."""
    return bool(signals.attempt_ended.receivers) and signals.attempt_ended.has_listeners(Task)


def _send(signal: Signal, id: str, name: str, state: str, attempts: int, **details: object) -> None:
    """The row's other fields load when a receiver asks for them."""
    task = Task.from_db(settings().database, ["id", "name", "state", "attempts"], [UUID(id), name, state, attempts])
    signal.send_robust(Task, task=task, **details)
