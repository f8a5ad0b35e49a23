"""A worker's last write for an attempt. A busy one starts its next task in the same commit."""

import logging
import os
import time

from django.db import Error

from locking import Pick
from orchestrator import database, sql
from orchestrator.claims import repair
from orchestrator.execution import moves, transitions
from orchestrator.execution.endings import Ending
from orchestrator.execution.start import Started, started_by
from orchestrator.execution.transitions import Moved
from orchestrator.models import Task
from orchestrator.redis_link import link

logger = logging.getLogger(__name__)

RETRY_EVERY = 0.2


def finish(task: Task, fence: int, ending: Ending) -> Moved | None:
    """Keeps the outcome until PostgreSQL is back. The guard makes a repeat harmless."""
    ticket, first = task.ticket, True
    while True:
        try:
            moved = transitions.end_attempt(task, fence, ending)
            break
        except Error as error:
            database.discard_connection()
            if first:
                logger.warning("Cannot record the end of %s yet: %s", task, error)
            elif isinstance(error, database.OUTAGES):
                time.sleep(RETRY_EVERY)
            else:
                raise
            first = False
    if moved is None and ticket:
        link().tolerate(lambda: repair.settle_picks([ticket]))
    return moved


def hand_over(task: Task, ending: Ending, heir: Pick, lease: int) -> tuple[Moved, Started | None] | None:
    """Whichever of the two did not happen is left to `finish` or `start`, which cope with what is in the way."""
    move = moves.after(task, ending)
    try:
        answers = sql.call("hand_over", *transitions.arguments_for(task, move, ending), heir.number, lease, os.getpid())
    except Error as error:
        logger.info("The end of %s must be recorded by itself: %s", task, error)
        database.discard_connection()
        return None
    if answers is None:
        return None
    told, verdict = answers
    return transitions.accepted(task, move, ending, told), started_by(verdict, lease)
