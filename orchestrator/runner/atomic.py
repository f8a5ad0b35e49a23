"""Runs a body in the transaction that also records its end."""

import logging
import random
import traceback
from typing import TYPE_CHECKING, cast

from django.db import Error, transaction
from psycopg import errors

from orchestrator import sentry
from orchestrator.conf import settings
from orchestrator.engine import endings, recovery
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import exchange
from orchestrator.models import Outcome
from orchestrator.runner import outcomes
from orchestrator.store import database, sealing

if TYPE_CHECKING:
    from orchestrator.runner.attempt import Attempt
    from orchestrator.runner.executors.main_thread import MainThreadExecutor

logger = logging.getLogger(__name__)

# What the engine's own write depends on, in the order in which it must be put back.
ENGINE_SETTINGS = ("session_authorization", "role", "search_path")
BEGIN = f"SELECT {', '.join(f'current_setting({name!r})' for name in ENGINE_SETTINGS)}, {recovery.SIGN}"
# The body's deferred triggers run under its own settings, and so do its hooks, since ours last only until the commit.
# Wait for the task's row, so that PostgreSQL sees a deadlock with an operator. Serializable finishes take turns, or
# they would conflict over the pages of our indexes.
AS_THE_ENGINE = f"""
SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
SELECT {", ".join(f"set_config({name!r}, %s, true)" for name in ENGINE_SETTINGS)};
SELECT CASE current_setting('transaction_isolation')
    WHEN 'serializable' THEN pg_advisory_xact_lock(hashtext('orchestrator finish')) END
FROM (SELECT FROM orchestrator_task WHERE id = %s FOR NO KEY UPDATE) locked
"""
LIBRARIES = "django", "psycopg", "contextlib", "sentry_sdk", "opentelemetry"


async def run(attempt: "Attempt") -> Ending:
    """How the attempt ends if its end has not committed after all. It never awaits, since it has the main thread."""
    job, connection, executor = attempt.job, database.connection(), cast("MainThreadExecutor", attempt.executor)
    ending = session = verdict = around_hooks = None
    is_finishing = has_committed = False

    def before_hooks() -> None:
        nonlocal has_committed, around_hooks
        has_committed = attempt.slot.has_committed = True
        for _, hook, _ in own_hooks:  # Django would drop them if one of the body's raised
            hook()
        attempt.slot.is_supervised = True  # the timeouts cover the body's hooks too
        if has_hooks and (around_hooks := attempt.middleware()) and (error := around_hooks.enter()) is not None:
            raise error

    error = None
    try:
        with database.atomic():
            with connection.cursor() as cursor:
                cursor.execute(BEGIN, [job.fence])
                *engine_settings, _ = cursor.fetchone()
            session = connection.connection
            transaction.on_commit(before_hooks, settings().database)
            ending = await attempt.call_body()
            if ending.outcome in (Outcome.COMPLETED, Outcome.POLL):
                database.execute_together(AS_THE_ENGINE, [*engine_settings, job.task])
                is_finishing = True
                executor.end_statements()
                ending.result = sealing.seal_payload(ending.result)
                (verdict,) = exchange([ending.of(job.task, job.fence, job.ticket)]).ended
                # A wish that came meanwhile takes the place of the body's outcome, and so of its writes.
                ending.is_undone = verdict.is_wished or not verdict.is_new
                own_hooks, has_hooks = database.take_own_hooks(), len(connection.run_on_commit) > 1
            if ending.is_undone or not is_finishing:
                transaction.set_rollback(True, using=settings().database)
        if verdict and verdict.is_wished:  # the body may have made the wish itself, which the rollback has undone
            details = {name: getattr(verdict, name) for name in ("result", "error", "error_type", "error_reason")}
            exchange([endings.imposed(job.task, verdict.state, **details)])
    except BaseException as exception:
        error = exception
    error = around_hooks.exit(error) if around_hooks else error
    await executor.stop_leftovers()
    attempt.slot.is_supervised = False
    if error is not None and has_committed:
        sentry.report(error, "", [])
        with sentry.no_events():
            logger.error("An on_commit hook of task %s %s raised.", job.name, job.task, exc_info=error)
    elif error is not None and (ending is None or (is_finishing and isinstance(error, Error))):
        ending = _handed_back(error, job.number)
    elif error is not None and ending and ending.outcome in (Outcome.COMPLETED, Outcome.POLL):
        ending = outcomes.of(error, job, attempt.definition)
    assert ending
    if has_committed:
        attempt.has_completed = ending.outcome == Outcome.COMPLETED
        return endings.lost("PostgreSQL lost its transaction")
    if session and session.broken:
        executor.may_have_statements = True  # a proxy may keep the transaction open, with its locks
        if ending.outcome in (Outcome.ERROR, Outcome.HANDED_BACK):
            return endings.lost("its database connection broke")
    if ending.exception is not None and _is_engines_conflict(ending.exception):
        return _handed_back(ending.exception, job.number)
    return ending


def _is_engines_conflict(exception: BaseException) -> bool:
    """In a statement of ours, such as that of an `enqueue` in the body."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(exception.__traceback__))
    callers = ["", *(module for module in modules if not module.startswith(LIBRARIES))]
    is_conflict = isinstance(exception.__cause__, errors.SerializationFailure | errors.DeadlockDetected)
    return is_conflict and callers[-1].startswith("orchestrator.")


def _handed_back(exception: BaseException, attempts: int) -> Ending:
    error = f"its transaction had to be undone ({endings.describe(exception)})"
    return endings.handed_back(error, delay=random.uniform(0, min(0.02 * attempts**2, 5)))
