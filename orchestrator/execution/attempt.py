"""One pick from beginning to end: start, run, finish, release."""

import logging
import time
from collections.abc import Callable
from uuid import UUID

from django.db import Error, connections, reset_queries, transaction
from psycopg.pq import TransactionStatus

from locking import Pick
from orchestrator import database, signals
from orchestrator.claims import line, repair
from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.definitions.definition import Definition
from orchestrator.execution import body, endings, recovery, transitions
from orchestrator.execution.endings import Ending, Stop
from orchestrator.execution.start import set_aside, start
from orchestrator.execution.supervise.seat import Seat
from orchestrator.execution.transitions import Moved
from orchestrator.models import Outcome, Task
from orchestrator.redis_link import link

logger = logging.getLogger(__name__)

RETRY_FINISH_EVERY = 0.2
_reported_unknown: set[str] = set()


def run(pick: Pick, seat: Seat, next_queue: Callable[[], str], decide: Callable[[UUID], None]) -> Pick | None:
    """Returns the next pick from `next_queue()`, which is empty once the turn is over."""
    definition = registry.known(pick.label)
    if definition is None:
        _leave_for_others(pick)
    else:
        try:
            with seat.working_on(pick.number):
                moved = _attempt(definition, pick.number, seat)
        except Error as error:
            logger.warning("Cannot start %s just now: %s", pick.label, error)
            database.discard_connection()
            set_aside(pick.number)
            return None
        if moved:
            return transitions.publish(moved, next_queue(), decide)
    return line.pick(queue) if (queue := next_queue()) else None


def _attempt(definition: Definition, ticket: int, seat: Seat) -> Moved | None:
    lease = seat.board.lease()
    started = start(ticket, lease)
    if started is None:
        return None
    task, fence = started.task, started.task.fence
    assert fence
    if not seat.enter_body(task, fence, lease, started.time_left):
        outcome: Moved | Ending = endings.stopped(Stop.LAPSE, task)
    else:
        signals.attempt_started.send_robust(Task, task=task)
        outcome = run_body(definition, task, fence, seat)
    left_open = _tidy_connections()
    if isinstance(outcome, Moved):
        return outcome
    if left_open and outcome.outcome == Outcome.COMPLETED:
        outcome = endings.raised(RuntimeError("The body left a transaction open, so its writes were rolled back."))
    moved = _finish(task, fence, outcome)
    if moved is None:
        link().tolerate(lambda: repair.settle_picks([ticket]))
    return moved


def run_body(definition: Definition, task: Task, fence: int, seat: Seat) -> Moved | Ending:
    return (_run_atomically if task.atomic else body.run)(definition, task, fence, seat)


def _run_atomically(definition: Definition, task: Task, fence: int, seat: Seat) -> Moved | Ending:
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


def _finish(task: Task, fence: int, ending: Ending) -> Moved | None:
    """Keeps the outcome until PostgreSQL is back. The guard makes a repeat harmless."""
    first = True
    while True:
        try:
            return transitions.end_attempt(task, fence, ending)
        except Error as error:
            database.discard_connection()
            if first:
                logger.warning("Cannot record the end of %s yet: %s", task, error)
            elif isinstance(error, database.OUTAGES):
                time.sleep(RETRY_FINISH_EVERY)
            else:
                raise
            first = False


def _tidy_connections() -> bool:
    """Give the next body clean connections. True if this one left a transaction open."""
    left_open = False
    for connection in connections.all(initialized_only=True):
        raw = connection.connection
        status = raw.pgconn.transaction_status if hasattr(raw, "pgconn") else TransactionStatus.IDLE
        is_open = connection.in_atomic_block or status in (
            TransactionStatus.INTRANS,
            TransactionStatus.INERROR,
        )
        left_open |= is_open
        if is_open or status != TransactionStatus.IDLE or (raw and not connection.autocommit):
            database.discard_connection(connection.alias)
        elif connection.alias != settings().database:
            connection.close_if_unusable_or_obsolete()
    reset_queries()
    return left_open


def _leave_for_others(pick: Pick) -> None:
    if pick.label not in _reported_unknown:
        _reported_unknown.add(pick.label)
        logger.warning("This worker does not know %r, and leaves it for one that does.", pick.label)
    set_aside(pick.number)
