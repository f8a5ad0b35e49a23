"""Each pick from beginning to end: start, run, finish, release."""

import logging
from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from django.db import Error

from locking import Pick
from orchestrator import database, signals
from orchestrator.claims import line
from orchestrator.definitions import registry
from orchestrator.definitions.definition import Definition
from orchestrator.execution import atomic, body, endings, transitions
from orchestrator.execution.endings import Ending, Stop
from orchestrator.execution.finish import finish, hand_over
from orchestrator.execution.start import Started, set_aside, start
from orchestrator.execution.supervise.seat import Seat
from orchestrator.execution.transitions import Moved
from orchestrator.models import Outcome, Task

logger = logging.getLogger(__name__)

_reported_unknown: set[str] = set()


class Ended(NamedTuple):
    moved: Moved | None = None
    heir: Pick | None = None
    """The next pick, if it was taken before the finish."""
    started: Started | None = None
    """The heir's attempt, if it committed with the finish."""


def work_through(pick: Pick | None, seat: Seat, next_queue: Callable[[], str], decide: Callable[[UUID], None]) -> None:
    """Run this pick, then those from `next_queue()`, which is empty once the turn is over."""
    started = None
    try:
        while pick:
            try:
                moved, heir, started = _attempt(pick, started, seat, next_queue)
            except Error as error:
                logger.warning("Cannot start %s just now: %s", pick.label, error)
                database.discard_connection()
                set_aside(pick.number)
                return
            seat.claim(heir.number if heir and started else 0)
            if started:  # it has its resources, so its timeouts and a cancel must reach a receiver that hangs
                seat.enter_body(started)
            if moved and heir:
                transitions.publish(moved, is_busy=True)
            elif moved:
                heir = transitions.publish(moved, next_queue(), decide)
            elif not heir and (queue := next_queue()):
                heir = line.pick(queue)
            pick = heir
    finally:
        seat.claim(0)


def _attempt(pick: Pick, started: Started | None, seat: Seat, next_queue: Callable[[], str]) -> Ended:
    definition = registry.known(pick.label)
    if definition is None:
        _leave_for_others(pick)
        return Ended()
    seat.listen()
    seat.claim(pick.number)
    started = started or start(pick.number, seat.board.lease())
    if started is None:
        return Ended()
    outcome = _supervised(definition, started, seat)
    if isinstance(outcome, Moved):
        return Ended(outcome)

    heir = None
    if pick.is_followed and outcome.outcome == Outcome.COMPLETED and (queue := next_queue()):
        heir = line.pick_after(pick.number, queue)
    if heir and registry.is_loaded(heir.label):
        seat.claim_next(heir.number)
        if both := hand_over(started.task, outcome, heir, seat.board.lease()):
            moved, heir_started = both
            return Ended(moved, heir, heir_started)
    return Ended(finish(started.task, started.fence, outcome), heir)


def _supervised(definition: Definition, started: Started, seat: Seat) -> Moved | Ending:
    task, fence = started.task, started.fence
    if not seat.enter_body(started):
        outcome: Moved | Ending = endings.stopped(Stop.LAPSE, task)
    else:
        signals.attempt_started.send_robust(Task, task=task)
        outcome = run_body(definition, task, fence, seat)
    if database.tidy_connections() and isinstance(outcome, Ending) and outcome.outcome == Outcome.COMPLETED:
        return endings.raised(RuntimeError("The body left a transaction open, so its writes were rolled back."))
    return outcome


def run_body(definition: Definition, task: Task, fence: int, seat: Seat) -> Moved | Ending:
    return (atomic.run if task.atomic else body.run)(definition, task, fence, seat)


def _leave_for_others(pick: Pick) -> None:
    if pick.label not in _reported_unknown:
        _reported_unknown.add(pick.label)
        logger.warning("This worker does not know %r, and leaves it for one that does.", pick.label)
    set_aside(pick.number)
