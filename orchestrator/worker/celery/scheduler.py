"""The scheduler: beat, and a pool of its own for decisions, which busy workers cannot starve."""

import logging
import os
import signal
import threading

from celery.platforms import set_pdeathsig  # type: ignore[attr-defined]

from orchestrator.patches import psycopg_waits
from orchestrator.scheduler.beat import run_beat
from orchestrator.store import database
from orchestrator.worker.celery import host
from orchestrator.worker.celery.app import make_app
from orchestrator.worker.celery.events import Events
from orchestrator.worker.celery.pool import run_worker
from orchestrator.worker.lifespan import Lifespan
from orchestrator.worker.supervise.board import Slots

logger = logging.getLogger(__name__)

SLOTS = 2


def run_scheduler(name: str) -> int:
    database.prepare_for_workers()
    psycopg_waits.install()
    beat_pid = os.fork()
    if beat_pid == 0:
        _be_beat(name)
    closing = threading.Event()

    def go_down_with_beat() -> None:
        os.waitpid(beat_pid, 0)
        if not closing.is_set():
            logger.critical("Beat has died, so this scheduler exits.")
            os._exit(1)

    threading.Thread(target=go_down_with_beat, name="orchestrator-beat", daemon=True).start()
    try:
        return run_worker(name, [], Slots(SLOTS), Lifespan())
    finally:
        closing.set()
        os.kill(beat_pid, signal.SIGKILL)  # a sweep may be stopped at any point


def _be_beat(name: str) -> None:
    try:
        set_pdeathsig("SIGKILL")
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        host.shut_out()
        run_beat(Events(make_app(), name).ended)
    except BaseException:
        logger.exception("Beat failed.")
    finally:
        os._exit(1)
