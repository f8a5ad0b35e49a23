"""The scheduler: beat, and a pool of its own for decisions, which busy workers cannot starve."""

import logging
import os
import signal
import threading

from orchestrator import background
from orchestrator.worker.celery.parts import BEAT, Parts
from orchestrator.worker.celery.pool import run_worker

logger = logging.getLogger(__name__)

CHILDREN = 2


def run_scheduler(parts: Parts) -> int:
    beat_pid, closing = parts.fork(BEAT), threading.Event()

    def go_down_with_beat() -> None:
        os.waitpid(beat_pid, 0)
        if not closing.is_set():
            logger.critical("Beat has died, so this scheduler exits.")
            os._exit(1)

    background.start("beat", go_down_with_beat)
    try:
        return run_worker(parts)
    finally:
        closing.set()
        os.kill(beat_pid, signal.SIGKILL)  # a sweep may be stopped at any point
