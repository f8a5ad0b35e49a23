"""What cannot wait for a sweep: retries, polls, timers and re-queued decisions. It asks only Redis."""

from collections.abc import Callable

from orchestrator.claims.doorbells import CONTROL, ring
from orchestrator.redis_link import link

EVERY = 0.05


def sweep(sweep_now: Callable[[str], None]) -> bool:
    more = link().gate.recall()
    if link().decisions.take_due(0)[1]:
        ring(CONTROL)
    for duty in link().alarms.take_due(10)[0]:
        sweep_now(duty)
    return more
