"""The attempt that a body is running in."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar, NamedTuple
from uuid import uuid4

from orchestrator.definitions.limits import shown
from orchestrator.errors import InvalidState
from orchestrator.execution.context import Context


class Progress(NamedTuple):
    done: float
    total: float | None
    message: str


class Attempt:
    """This base class lives in memory, for plain calls."""

    on_worker: ClassVar["Attempt | None"] = None
    """The attempt that this worker process runs, which threads started by the body find here."""

    def __init__(self) -> None:
        self.task_id = str(uuid4())
        self.number = 1
        self.fence = 0
        self.context = Context()
        self.process_context: Context | None = Context()

    def heartbeat(self) -> None:
        """Show that the body is alive. Cheap enough for a tight loop."""

    def progress(self, done: float, total: float | None, message: str = "") -> None:
        """Report how far the body has come. As cheap as a heartbeat, and counts as one."""
        for name, value in (("done", done), ("total", 0 if total is None else total)):
            if not math.isfinite(value):
                raise ValueError(f"`{name}` must be a finite number, not {shown(value)}.")
        self._report(Progress(done, total, str(message)))

    def _report(self, progress: Progress) -> None:
        pass


_plain_call: ContextVar[Attempt | None] = ContextVar("plain_call", default=None)


def current() -> Attempt:
    attempt = _plain_call.get() or Attempt.on_worker
    if attempt is None:
        raise InvalidState("current() works only inside a task's body.")
    return attempt


@contextmanager
def plain_call() -> Iterator[None]:
    token = _plain_call.set(Attempt())
    try:
        yield
    finally:
        _plain_call.reset(token)
