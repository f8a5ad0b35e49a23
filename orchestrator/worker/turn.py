"""What a pool child does when a doorbell rings."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from uuid import UUID

from django.db import Error

from orchestrator import database
from orchestrator.claims import line
from orchestrator.claims.doorbells import CONTROL, answer, ring
from orchestrator.execution.attempt import Attempts
from orchestrator.execution.start import set_aside
from orchestrator.execution.supervise.board import Board
from orchestrator.execution.supervise.seat import Seat
from orchestrator.processes import grants
from orchestrator.processes.decider import Decider
from orchestrator.redis_link import link

logger = logging.getLogger(__name__)

TURN = 0.5
LINGER = 0.1


class Child:
    def __init__(self, board: Board, queues: Sequence[str]) -> None:
        self._queues = deque(queues)
        self.decider = Decider(timed=True)
        self._seat = Seat(board, before_death=self.decider.finalize)

    def take_turn(self, queue: str) -> None:
        """Work for a moment. Whoever takes something and leaves more has rung, so a turn may end at any time."""
        seat, ends = self._seat, time.monotonic() + TURN
        seat.listen()
        while not seat.may_work():
            if seat.board.header.draining:
                link().tolerate(lambda: ring(queue))
                return
            if time.monotonic() > ends:
                return  # without a lease; the sweeper rings again
            time.sleep(0.01)

        def may_go_on() -> bool:
            return time.monotonic() < ends and seat.may_work()

        while queue:
            if queue == CONTROL:
                self._decide(may_go_on)
            else:
                Attempts(seat, queue, may_go_on, self.decider.decide).work_through(line.pick(queue))
            self._queues.rotate()  # Redis favours the first
            queue = self._linger() if may_go_on() else ""

    def _linger(self) -> str:
        return link().tolerate(lambda: answer(self._queues, LINGER)) or ""

    def _decide(self, may_go_on: Callable[[], bool]) -> None:
        while True:
            due, more = link().tolerate(lambda: link().decisions.take_due(1)) or ([], False)
            if more:
                link().tolerate(lambda: ring(CONTROL))
            for id in due:
                self.decider.decide(UUID(id))
            # A ticket here is a bulk operation, which is a task and so has a name, or else a hold.
            pick = line.pick(CONTROL)
            if pick and pick.label:
                Attempts(self._seat, CONTROL, lambda: False, self.decider.decide).work_through(pick)
            elif pick:
                self._grant(pick.number)
            if not ((due or pick) and may_go_on()):
                return

    def _grant(self, ticket: int) -> None:
        try:
            process = grants.grant(ticket)
        except Error as error:
            logger.warning("Cannot grant a hold just now: %s", error)
            database.discard_connection()
            set_aside(ticket)
            return
        if process:
            self.decider.decide(process)
