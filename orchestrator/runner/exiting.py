"""How a worker's process ends. As a fork it cannot return from `main`, and Python would not run its exit handlers."""

import logging
import os
import signal
import sys
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn

from orchestrator.patches import exit_handlers

logger = logging.getLogger(__name__)

TIME_FOR_HANDLERS = 10.0


def run_handlers(seconds: float = TIME_FOR_HANDLERS) -> None:
    """Tracers and log queues flush there. The process dies if they take longer."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    exit_handlers.run_all()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    signal.setitimer(signal.ITIMER_REAL, 0)


def for_own_error(exception: BaseException | None) -> NoReturn:
    """Nobody would give some attempt's ending, and its body may not have stopped. The supervisor takes over."""
    logger.critical("A shared process has met an error of its own, and exits.", exc_info=exception)
    os._exit(1)


def unless_done(stages: Future[Any]) -> None:
    if stages.exception() is not None:
        for_own_error(stages.exception())
