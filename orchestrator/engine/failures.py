"""Logs what went wrong with a task, and reports its failure to Sentry."""

import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING

from orchestrator import sentry
from orchestrator.models import Reason, State

if TYPE_CHECKING:
    from orchestrator.engine.exchange import Verdict

logger = logging.getLogger(__name__)


def log_imposed(verdict: "Verdict") -> None:
    if _has_failed_by_itself(verdict):
        with sentry.scope(verdict.name, task_id=verdict.task):
            log(verdict, "", verdict.error or "", None)


def log(verdict: "Verdict", when: str, error: str, exception: BaseException | None) -> None:
    if _has_failed_by_itself(verdict):
        sentry.report(
            exception, f"Task {verdict.name} failed: {verdict.error}", [verdict.name, verdict.error_type or ""]
        )
    has_failed = verdict.state == State.FAILED
    with sentry.no_events() if has_failed else nullcontext():
        logger.log(
            logging.ERROR if has_failed else logging.WARNING,
            "Task %s %s%s: %s. The task is now %s.",
            *(verdict.name, verdict.task, when, error.rstrip("."), verdict.state),
            exc_info=None if exception is None else (type(exception), exception, exception.__traceback__),
            extra={"task_id": verdict.task, "process_id": verdict.process},
        )


def _has_failed_by_itself(verdict: "Verdict") -> bool:
    return verdict.state == State.FAILED and verdict.error_reason != Reason.OPERATOR
