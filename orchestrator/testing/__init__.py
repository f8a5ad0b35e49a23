"""Runs tasks and processes inside a test, with no worker and no Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.testing.engine import Inline

__all__ = ["inline"]


@contextmanager
def inline() -> "Iterator[Inline]":
    """Work runs only in `drain()` and `advance()`, and when `result()` or `update()` would wait."""
    from orchestrator.testing.engine import Inline  # it loads models, and pytest imports this package early

    with Inline().installed() as engine:
        yield engine
