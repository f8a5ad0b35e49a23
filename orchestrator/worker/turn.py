"""What a pool child does when a doorbell rings."""

import time

from orchestrator.claims import line
from orchestrator.claims.doorbells import ring
from orchestrator.execution import attempt
from orchestrator.execution.supervise.seat import Seat
from orchestrator.redis_link import link

TURN = 0.5


def take_turn(queue: str, seat: Seat) -> None:
    """Run ready tasks for a moment. A pick that leaves more has rung already, so the turn may end at any time."""
    ends = time.monotonic() + TURN
    while not seat.may_work():
        if seat.board.header.draining:
            link().tolerate(lambda: ring([queue]))
            return
        if time.monotonic() > ends:
            return  # without a lease; the sweeper rings again
        time.sleep(0.01)

    def next_queue() -> str:
        return queue if time.monotonic() < ends and seat.may_work() else ""

    pick = line.pick(queue)
    while pick:
        pick = attempt.run(pick, seat, next_queue)
