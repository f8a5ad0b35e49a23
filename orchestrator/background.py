"""The orchestrator's own threads."""

import threading
from collections.abc import Callable
from contextvars import Context

from orchestrator import tracing


def start(name: str, duty: Callable[[], object]) -> threading.Thread:
    """The thread belongs to no attempt, makes no spans, and does not keep the program from exiting."""

    def run() -> None:
        with tracing.muted():
            duty()

    thread = threading.Thread(target=run, name=f"orchestrator-{name}", daemon=True)
    Context().run(thread.start)
    return thread
