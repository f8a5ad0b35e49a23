"""Tells of each attempt's start and end: the log, our own observers, and the receivers of `orchestrator.signals`."""

import logging
from typing import Protocol

from orchestrator import signals
from orchestrator.execution.endings import Ending
from orchestrator.models import Outcome, State, Task

logger = logging.getLogger(__name__)


class Observer(Protocol):
    """Unlike a receiver, it neither raises nor waits."""

    def started(self, task: Task) -> None: ...
    def ended(self, task: Task, outcome: str) -> None: ...


own: list[Observer] = []


def started(task: Task) -> None:
    for observer in own:
        observer.started(task)
    signals.attempt_started.send_robust(Task, task=task)


def ended(task: Task, ending: Ending) -> None:
    if ending.outcome not in (Outcome.COMPLETED, Outcome.POLL):
        logger.log(
            logging.ERROR if task.state == State.FAILED else logging.WARNING,
            "Task %s %s, attempt %s: %s. The task is now %s.",
            task.name,
            task.id,
            task.attempts,
            (ending.error or ending.outcome).rstrip("."),
            task.state,
            exc_info=ending.exception,
            extra={"task_id": str(task.id), "process_id": task.parent_id and str(task.parent_id)},
        )
    for observer in own:
        observer.ended(task, ending.outcome)
    signals.attempt_ended.send_robust(Task, task=task, outcome=ending.outcome, exception=ending.exception)


def may_dawdle() -> bool:
    """A user's receiver may take any time, and no timeout covers it. No other task may have started meanwhile."""
    return signals.attempt_ended.has_listeners(Task)
