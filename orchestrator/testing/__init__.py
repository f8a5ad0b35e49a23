"""Runs tasks and processes inside a test, with no worker and no Redis."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.testing.engine import Inline

__all__ = ["inline", "replay"]


@contextmanager
def inline() -> "Iterator[Inline]":
    """Work runs only in `drain()` and `advance()`, and when `result()` or `update()` would wait."""
    from orchestrator.testing.engine import Inline  # it loads models, and pytest imports this package early

    with Inline().installed() as engine:
        yield engine


def replay(file: str | os.PathLike[str]) -> None:
    """Raises AssertionError if this code would stall on a history from `orchestrator export`. It needs no database."""
    from orchestrator.diagnosis import replaying

    snapshot = replaying.imported(Path(file).read_bytes())
    if error := replaying.stall_of(snapshot, takes_news=False):
        raise AssertionError(f"{snapshot.name} {snapshot.id} would stall: {error}")
