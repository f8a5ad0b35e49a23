"""The worker: a Celery prefork pool whose children pick their own work, under a supervisor."""

import gc
import logging
import os
import signal
import time
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import billiard
from celery import bootsteps
from celery.apps.worker import Worker
from celery.concurrency import asynpool, prefork
from celery.exceptions import SecurityWarning
from celery.worker import state
from celery.worker.consumer import Consumer
from django.db import Error, connections

from orchestrator import tracing
from orchestrator.definitions import versions
from orchestrator.patches import thread_locals
from orchestrator.processes.control.stalls import try_stalls_again
from orchestrator.store.redis_link import link
from orchestrator.worker.celery import control
from orchestrator.worker.celery.app import Dispatcher
from orchestrator.worker.celery.parts import CHILD, SHARED_PROCESS, SUPERVISOR, Parts
from orchestrator.worker.hosts.shared_pool import SharedPool
from orchestrator.worker.supervise.board import Board
from orchestrator.worker.supervise.standby import standing_by

logger = logging.getLogger(__name__)

RECONNECT_EVERY = 0.5
MEND_POOL_EVERY = 0.1


def run_worker(parts: Parts) -> int:
    billiard.set_start_method("fork", force=True)  # children share the board, and on macOS they would be spawned
    warnings.simplefilter("ignore", SecurityWarning)  # about running as root, with advice for another command
    warnings.filterwarnings("ignore", r"\s*In Celery 5.1")  # at each reconnect, about tasks that we do not have
    for hosts_task in list(parts.app.tasks):
        parts.app.tasks.unregister(hosts_task)
    versions.of_processes()
    board = parts.board = Board(plan := parts.plan)
    control.install(board)
    Dispatcher.counts = partial(control.counts, board)
    connections.close_all()
    with tracing.muted():
        with standing_by(board, parts.fork(SUPERVISOR)):
            logger.info("%s has %s slots for %s.", plan.name, plan.children, ", ".join(plan.queues) or "decisions")
            _try_stalls_again()
            shared_pool = SharedPool(board, partial(parts.fork, SHARED_PROCESS))
            status = _run_pool(parts, board, shared_pool)
            board.header.draining = True
            shared_pool.wait()
        _try_stalls_again()  # in a rolling deploy, this one may have had the code that stalled them
    return status or int(board.header.is_too_old or board.can_start_no_host())


def _try_stalls_again() -> None:
    with suppress(Error):
        try_stalls_again()
    connections.close_all()


def _run_pool(parts: Parts, board: Board, shared_pool: SharedPool) -> int:
    app, pid = parts.app, os.getpid()

    def stop(number: int, _: object) -> None:
        """The supervisor stops the bodies if that is wanted, so Celery's part is always a warm shutdown."""
        if os.getpid() != pid:
            return
        if (board.header.draining or number == signal.SIGQUIT) and not board.header.forced:
            board.header.forced_at = time.monotonic()
            board.header.forced = True
        board.header.draining = True
        state.should_stop = 0  # type: ignore[assignment]

    def tend() -> None:
        shared_pool.tend()
        if board.can_start_no_host() and not board.header.draining:
            logger.critical("New children keep failing to load the project, so this role drains and exits.")
            stop(signal.SIGTERM, None)

    class SupervisedWorker(Worker):
        def install_platform_tweaks(self, worker: Any) -> None:
            """Our own signal handlers stay."""

    class PoolChild(asynpool.Worker):
        def workloop(self, *args: Any, **kwargs: Any) -> Any:
            """Celery's own loop then waits for the word to exit. No message carries a task, which saves each a hop."""
            if not board.header.draining:
                parts.become(CHILD)
            return super().workloop(*args, **kwargs)

    class OwnPool(prefork.TaskPool):
        class Pool(asynpool.AsynPool):
            Worker = PoolChild

    class MendPool(bootsteps.StartStopStep):
        """Left alone, Celery often takes five seconds to replace a dead child and free its slot."""

        requires = ("celery.worker.components:Pool",)

        def register_with_event_loop(self, worker: Any, hub: Any) -> None:
            hub.call_repeatedly(MEND_POOL_EVERY, worker.pool.maintain_pool)
            hub.call_repeatedly(MEND_POOL_EVERY, tend)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, stop)
    app.steps["worker"].add(MendPool)
    worker = SupervisedWorker(
        app=app,
        hostname=parts.plan.name,
        concurrency=parts.plan.children,
        pool_cls=OwnPool,
        consumer_cls=EagerConsumer,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    thread_locals.known()  # once, for all the children
    gc.freeze()  # so that they neither scan nor copy what is loaded by now
    worker.start()
    return int(worker.exitcode or 0)


class EagerConsumer(Consumer):
    """Celery's own pauses grow to 30 s, for which no dead child would be replaced after Redis is back."""

    def ensure_connected(self, conn: Any) -> Any:
        # Celery would log a traceback for each try on a Redis that answers, but refuses work.
        while link().tolerate(link().prove) is None:
            state.maybe_shutdown()
            time.sleep(MEND_POOL_EVERY)

        def report(error: Exception, interval: float) -> None:
            if not self.broker_connection_retry_attempt:
                logger.warning("Cannot reach Redis, and will keep trying: %s", error)
            self.broker_connection_retry_attempt += 1

        pauses = {"interval_start": RECONNECT_EVERY, "interval_step": 0, "interval_max": RECONNECT_EVERY}
        conn.ensure_connection(report, None, callback=state.maybe_shutdown, **pauses)
        self.first_connection_attempt = False
        self.broker_connection_retry_attempt = 0
        return conn
