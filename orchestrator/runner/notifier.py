"""Tells of the attempts that a supervisor or a sweeper has ended. No receiver may hold up the thread that did so."""

from collections.abc import Callable, Sequence
from contextvars import Context
from queue import SimpleQueue

from django.db import connections

from orchestrator import background
from orchestrator.engine import recovery
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Verdict
from orchestrator.runner import receivers


class Notifier:
    """`on_end` is called at once, and so must neither raise nor wait."""

    def __init__(self, on_end: Callable[[Verdict], None]) -> None:
        self._on_end = on_end
        self._ends: SimpleQueue[tuple[Ending, Verdict] | None] = SimpleQueue()
        self._thread = background.start("notifier", self._deliver)

    def recover(self, endings: Sequence[Ending]) -> int:
        """Returns how many have ended."""
        ended = recovery.recover(endings)
        for ending, verdict in ended:
            if verdict.outcome:
                self._on_end(verdict)
                self._ends.put((ending, verdict))
        return len(ended)

    def close(self, patience: float) -> None:
        self._ends.put(None)
        self._thread.join(patience)

    def _deliver(self) -> None:
        while end := self._ends.get():
            Context().run(receivers.ended, *end)
            if self._ends.empty():
                connections.close_all()
