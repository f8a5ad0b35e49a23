"""PostgreSQL's check of a pick. It has committed before the body begins."""

import logging
import math
import os
import random
import time
from collections import deque
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models.base import ModelState

from orchestrator import database, metrics, sql
from orchestrator.claims import line, repair
from orchestrator.conf import settings
from orchestrator.models import Task
from orchestrator.redis_link import link

logger = logging.getLogger(__name__)

# The more that a child has set aside, the longer each stays away, so that it still reaches the tasks behind them.
CROWDING = 0.002
_coming_back: deque[float] = deque()


class Started(NamedTuple):
    task: Task
    fence: int
    lease: int
    deadline: float
    """Of the total timeout, on the monotonic clock."""


def start(number: int, lease: int) -> Started | None:
    """Start the picked ticket's task, or else return the pick to where it belongs."""
    try:
        answer = sql.call("start", number, lease, os.getpid())
    except database.OUTAGES:
        if not database.is_broken():
            raise
        database.discard_connection()  # most likely it died while idle
        answer = sql.call("start", number, lease, os.getpid())

    match answer["verdict"]:
        case "gone":
            line.release([number])
        case "later":
            line.put_back(number, holding=answer["holding"], delay=answer["delay"])
        case "refused":
            metrics.count("refused_starts")
            logger.debug("PostgreSQL refused ticket %s because of %s.", number, answer["blockers"])
            link().tolerate(lambda: repair.reconcile(answer["blockers"]))
            line.put_back(number, holding=False)
    return started_by(answer, lease)


def started_by(answer: dict[str, Any], lease: int) -> Started | None:
    if answer.pop("verdict") != "started":
        return None
    left = answer.pop("time_left")
    return Started(_task_from(answer), answer["fence"], lease, math.inf if left is None else time.monotonic() + left)


def set_aside(number: int) -> None:
    """Leave a pick to whoever can start it. The jitter keeps it from coming to the same worker each time."""
    now = time.monotonic()
    while _coming_back and _coming_back[0] < now:
        _coming_back.popleft()
    delay = random.uniform(0.7, 1.3) + CROWDING * len(_coming_back)
    _coming_back.append(now + delay)
    line.put_back(number, holding=False, delay=delay)


def _task_from(columns: dict[str, Any]) -> Task:
    """As unpickling would make it, since `from_db` goes through every field. The others load when asked for."""
    task, parent = Task.__new__(Task), columns["parent_id"]
    task.__dict__.update(columns, id=UUID(columns["id"]), parent_id=parent and UUID(parent), _state=ModelState())
    task._state.db, task._state.adding = settings().database, False
    return task
