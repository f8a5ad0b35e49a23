"""The scheduler."""

import logging
import os

from orchestrator import database
from orchestrator.worker.app import make_app
from orchestrator.worker.beat import run_beat
from orchestrator.worker.events import Events

logger = logging.getLogger(__name__)


def run_scheduler(name: str) -> None:
    database.notice_dead_peers()
    app = make_app()
    Events(app, name)
    logger.info("Scheduler %s is sweeping.", name)
    run_beat(app)
    os._exit(0)  # a sweep may be stopped at any point, and one that waits for a server must not hold us up
