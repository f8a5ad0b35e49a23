"""Rings the queues that have ready tickets and no doorbell waiting."""

from orchestrator.claims.doorbells import ring
from orchestrator.redis_link import link


def sweep() -> bool:
    for queue, backlog in link().gate.backlog().items():
        if not backlog.doorbells:
            ring(queue)
    return False
