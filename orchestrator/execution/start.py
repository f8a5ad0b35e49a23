"""PostgreSQL's check of a pick. It has committed before the body begins."""

import json
import logging
import os
import random
import time
from collections import deque
from typing import NamedTuple
from uuid import UUID

from orchestrator import database, metrics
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
    time_left: float | None
    """Until the total timeout."""


def start(number: int, lease: int) -> Started | None:
    """Start the picked ticket's task, or else return the pick to where it belongs."""
    try:
        answer = json.loads(database.call("start", number, lease, os.getpid()))
    except database.OUTAGES:
        if not database.is_broken():
            raise
        database.discard_connection()  # most likely it died while idle
        answer = json.loads(database.call("start", number, lease, os.getpid()))

    match answer["verdict"]:
        case "started":
            return Started(_task_from(answer["task"]), answer["time_left"])
        case "gone":
            line.release([number])
        case "later":
            line.put_back(number, holding=answer["holding"], delay=answer["delay"])
        case "refused":
            metrics.count("refused_starts")
            logger.debug("PostgreSQL refused ticket %s because of %s.", number, answer["blockers"])
            link().tolerate(lambda: repair.reconcile(answer["blockers"]))
            line.put_back(number, holding=False)
    return None


def set_aside(number: int) -> None:
    """Leave a pick to whoever can start it. The jitter keeps it from coming to the same worker each time."""
    now = time.monotonic()
    while _coming_back and _coming_back[0] < now:
        _coming_back.popleft()
    delay = random.uniform(0.7, 1.3) + CROWDING * len(_coming_back)
    _coming_back.append(now + delay)
    line.put_back(number, holding=False, delay=delay)


def _task_from(columns: dict[str, object]) -> Task:
    for name in ("id", "parent_id"):
        columns[name] = columns[name] and UUID(str(columns[name]))
    names = [field.attname for field in Task._meta.concrete_fields if field.attname in columns]
    return Task.from_db(settings().database, names, [columns[name] for name in names])
