"""Runs a body in the transaction that also records its end."""

import logging

from django.db import transaction

from orchestrator import database
from orchestrator.conf import settings
from orchestrator.definitions.definition import Definition
from orchestrator.execution import body, endings, recovery, transitions
from orchestrator.execution.endings import Ending
from orchestrator.execution.supervise.seat import Seat
from orchestrator.execution.transitions import Moved
from orchestrator.models import Outcome, Task

logger = logging.getLogger(__name__)


def run(definition: Definition, task: Task, fence: int, seat: Seat) -> Moved | Ending:
    """The move, if it committed together with the body's writes. Otherwise nothing was written."""
    ending = None
    try:
        with database.atomic():
            recovery.sign_transaction(fence)
            session = database.connection().connection
            database.after_commit(seat.watch_again)  # the body's own hooks come next
            ending = body.run(definition, task, fence, seat)
            succeeded = ending.outcome in (Outcome.COMPLETED, Outcome.POLL)
            moved = transitions.end_attempt(task, fence, ending) if succeeded else None
            # A wish that came meanwhile takes the place of the body's outcome, and so of its writes.
            if moved is None or moved.move.wished:
                moved = None
                transaction.set_rollback(True, using=settings().database)
    except Exception as exception:
        moved = None
        logger.warning("The transaction of %s, or a hook after its commit, raised.", task, exc_info=True)
        if ending is None:
            ending = endings.lost("its transaction could not begin")
            session = None
        elif ending.outcome in (Outcome.COMPLETED, Outcome.POLL):
            ending = endings.raised(exception)
    seat.leave_body()
    if moved:
        return moved
    task.version = -1  # it may show a move that was rolled back, so the next write must reload it
    task.fence = fence
    if session and session.broken and ending.outcome == Outcome.ERROR:
        return endings.lost("its database connection broke")
    return ending
