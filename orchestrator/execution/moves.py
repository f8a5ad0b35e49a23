"""What becomes of a task when an attempt ends. Pure decisions: `transitions` writes them."""

import random
from dataclasses import dataclass

from orchestrator.execution.endings import Ending
from orchestrator.models import Outcome, Reason, State, Task

LONGEST_BACKOFF = 600.0


@dataclass(frozen=True, slots=True)
class Move:
    """To a final state; to `waiting`, with its resources; or to `scheduled`, without them."""

    state: str
    result: str | None = None
    error: str | None = None
    error_type: str | None = None
    error_reason: str | None = None
    delay: float = 0
    resting_for: str | None = None
    spends_retry: bool = False
    spends_crash_retry: bool = False
    wished: bool = False


def after(task: Task, ending: Ending) -> Move:
    if task.wish:
        return Move(task.wish, task.result, task.error, task.error_type, task.error_reason, wished=True)
    again = State.WAITING if task.keep_place else State.SCHEDULED
    match ending.outcome:
        case Outcome.COMPLETED:
            return Move(State.COMPLETED, ending.result)
        case Outcome.POLL:
            return Move(State.WAITING, delay=ending.poll_after, resting_for="poll")
        case Outcome.HANDED_BACK if task.crash_retries:
            return Move(State.WAITING)
        case Outcome.LOST if task.crashes < task.crash_retries:
            return Move(again, spends_crash_retry=True)
        case Outcome.LOST | Outcome.HANDED_BACK:
            times = "once" if task.crashes == 0 else f"{task.crashes + 1} times"
            error = f"Lost {times}, with crash_retries={task.crash_retries}: {ending.error}."
            return Move(State.FAILED, None, error, ending.error_type, Reason.LOST, spends_crash_retry=True)
    if task.failures < task.retries and not ending.permanent:
        return Move(again, delay=backoff(task.backoff, task.failures), resting_for="retry", spends_retry=True)
    return failure(ending)


def failure(ending: Ending) -> Move:
    reason = Reason.TIMEOUT if ending.outcome == Outcome.TIMEOUT else Reason.ERROR
    return Move(State.FAILED, None, ending.error, ending.error_type, reason)


def backoff(first: float, failures: int) -> float:
    doubled = first * 2.0 ** min(failures, 64) * random.uniform(1, 1.25)
    return min(doubled, max(first, LONGEST_BACKOFF))
