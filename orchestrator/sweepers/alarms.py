"""What cannot wait for a sweep: retries, polls and alarms that fall due. It asks only Redis while idle."""

from collections.abc import Callable

from orchestrator.claims.doorbells import ring
from orchestrator.redis_link import link

EVERY = 0.05
BATCH = 500


def sweep(wake: Callable[[list[str]], None]) -> bool:
    reply, more = link().gate.recall()
    ring(reply.ring)
    due = link().alarms.take_due(BATCH)
    if due:
        wake(due)
    return more or len(due) == BATCH
