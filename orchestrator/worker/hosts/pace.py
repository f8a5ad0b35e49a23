"""Keeps a stream of very short tasks with one child, for as long as that child keeps up.

Spread over all children, each task would wake a process with cold caches, and commit its start and its finish apart.
"""

import os
import time

from orchestrator.worker.supervise.board import Header

NAP = 0.003
"""The longest that a task waits for this while a slot is free."""
SHORT = 0.001
FEW = 8


class Pace:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._pid = os.getpid()
        self._began = 0.0
        self._was_short = False

    def begin(self, behind: int) -> None:
        self._began = time.monotonic()
        self._header.pacer = self._pid
        self._header.paced_until = self._began + NAP if self._was_short and behind < FEW else 0

    def end(self) -> bool:
        """Whether siblings have left the queues to this child, so that tasks may have gathered there."""
        now = time.monotonic()
        self._was_short = now < self._began + SHORT
        return bool(now < self._header.napping_until)

    def nap(self) -> None:
        """For a child that has run out of work."""
        while self._header.pacer != self._pid and (now := time.monotonic()) < self._header.paced_until:
            self._header.napping_until = now + 2 * NAP
            time.sleep(NAP)
