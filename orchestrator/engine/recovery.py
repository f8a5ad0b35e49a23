"""Ends attempts whose own process cannot, because it is dead or its lease has run out."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Verdict, exchange
from orchestrator.engine.halving import Halves
from orchestrator.models import Attempt, Worker
from orchestrator.store import sql

logger = logging.getLogger(__name__)

SIGN = "pg_advisory_xact_lock_shared(x'6F726368'::integer, (%s %% 2147483648)::integer)"
"""Marks the open transaction as the attempt's with that fence, so that `end_sessions.sql` finds it."""


def mark_of(token: str, pid: int) -> str:
    """The application_name of whatever a child, or a subprocess of it, connects with, or its first words."""
    return f"orchestrator {token}-{pid}"


def recover(endings: Sequence[Ending]) -> list[tuple[Ending, Verdict]]:
    """Leaves out a task that is locked just now, whose body's statement has not stopped, or whose attempt has ended.

    An ending that PostgreSQL refuses is left out too, and the others go on.
    """
    quiet = _end_sessions([each.fence or 0 for each in endings if each.outcome])
    ready = [each for each in endings if each.fence in quiet or not each.outcome]
    answered: list[tuple[Ending, Verdict]] = []
    Halves(_refuse, ready).work(lambda some: answered.extend(zip(some, exchange(some).ended, strict=True)))
    return [(ending, verdict) for ending, verdict in answered if verdict.is_new]


def _refuse(ending: Ending, error: Exception) -> None:
    _log_once(str(ending.task), str(error))


@lru_cache(1000)
def _log_once(task: str, error: str) -> None:
    logger.warning("The attempt of task %s cannot be ended for now: %s", task, error)


def _end_sessions(fences: Sequence[int]) -> set[int]:
    """A killed body's statement would run on, and a frozen one's transaction would block the next attempt for good."""
    attempts = Attempt.objects.filter(id__in=fences, ended_at=None)
    by_child = defaultdict(list)
    for fence, worker, pid, backends in attempts.values_list("id", "worker", "pid", "heartbeat__backends"):
        by_child[worker, pid].append((fence, backends or []))
    quiet = set()
    for (worker, pid), found in by_child.items():
        token = Worker.objects.filter(id=worker).values_list("token", flat=True).first()
        own, backends = [fence for fence, _ in found], [each for _, backends in found for each in backends]
        if sql.call("end_sessions", token and mark_of(token, pid), sql.array(own), json.dumps(backends)):
            quiet.update(own)
    return quiet
