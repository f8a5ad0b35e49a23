"""The attempt that a body is running in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING
from uuid import uuid4

from orchestrator.definitions.progress import Progress, checked_progress
from orchestrator.errors import InvalidState
from orchestrator.runner.context import Context

if TYPE_CHECKING:
    from orchestrator.runner.attempt import Attempt


class Current:
    """What `current()` gives. This base class lives in memory, for plain calls."""

    scheduled_for: datetime | None = None

    def __init__(self, name: str) -> None:
        self.task_id = str(uuid4())
        self.name = name
        self.labels: dict[str, str] = {}
        self.number = 1
        self.fence = 0
        self.context = Context()
        self.process_context: Context | None = Context()

    def heartbeat(self) -> None:
        """Show that the body is alive. Cheap enough for a tight loop."""

    def progress(self, done: float, total: float | None, message: str = "") -> None:
        """Report how far the body has come. As cheap as a heartbeat, and counts as one."""
        self._report(checked_progress(done, total, message))

    def _report(self, progress: Progress) -> None:
        pass


running: ContextVar["Attempt | None"] = ContextVar("running", default=None)
"""The stored attempt that this code works for. `isolation/threads.py` passes it on to the body's threads."""
_called: ContextVar[Current | None] = ContextVar("called", default=None)


def current() -> Current:
    if plain_call := _called.get():
        return plain_call
    if (attempt := running.get()) is None:
        raise InvalidState("current() works only inside a task's body, and in the threads that the body starts.")
    if attempt.is_over:
        raise InvalidState("The attempt that started this thread is over. Pass current() along with the job.")
    return attempt.current


@contextmanager
def running_as(plain_call: Current) -> Iterator[None]:
    token = _called.set(plain_call)
    try:
        yield
    finally:
        _called.reset(token)
