"""The worker: a Celery prefork pool that answers doorbells, under a supervisor."""

import gc
import logging
import os
import signal
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import celery
from celery import Celery, bootsteps, signals
from celery.apps.worker import Worker
from celery.exceptions import SecurityWarning
from celery.worker import state
from celery.worker.consumer import Consumer
from django.db import Error, connections

from locking.gate import DOORBELL
from orchestrator import database
from orchestrator.claims.doorbells import CONTROL
from orchestrator.execution.supervise.board import Board
from orchestrator.execution.supervise.sentry import supervised
from orchestrator.processes.stalls import try_stalls_again
from orchestrator.worker.app import bell_queue, make_app
from orchestrator.worker.events import Events
from orchestrator.worker.revoke import replace_revoke
from orchestrator.worker.turn import Child

logger = logging.getLogger(__name__)

RECONNECT_EVERY = 0.5
MEND_POOL_EVERY = 0.2


def run_worker(name: str, queues: Sequence[str], slots: int) -> int:
    database.prepare_for_workers()
    warnings.simplefilter("ignore", SecurityWarning)  # about running as root, with advice for another command
    host_app = celery.current_app._get_current_object()  # type: ignore[attr-defined]
    app = make_app()
    events = Events(app, name)
    replace_revoke()

    with supervised(name, queues, slots, before_exit=events.flush) as board:
        children: list[Child] = []

        def set_up_child(**_: object) -> None:
            children.append(Child(board, [*queues, CONTROL]))
            # Celery has just made our app current, and a body's @shared_task must bind to the host's.
            host_app.set_current()
            host_app.set_default()

        def shut_down_child(**_: object) -> None:
            for child in children:
                child.decider.finalize()
            events.flush()

        @app.task(name=DOORBELL, shared=False, send_events=False)
        def doorbell(queue: str) -> None:
            children[0].take_turn(queue)

        signals.worker_process_init.connect(set_up_child, weak=False)
        signals.worker_process_shutdown.connect(shut_down_child, weak=False)
        logger.info("%s has %s slots for %s.", name, slots, ", ".join(queues) or "decisions")
        _try_stalls_again()
        status = _run_pool(app, board, name, [*queues, CONTROL], slots)
    _try_stalls_again()  # in a rolling deploy, this one may have had the code that stalled them
    return status


def _try_stalls_again() -> None:
    with suppress(Error):
        try_stalls_again()
    connections.close_all()


def _run_pool(app: Celery, board: Board, name: str, queues: Sequence[str], slots: int) -> int:
    pid = os.getpid()

    def stop(number: int, _: object) -> None:
        """The supervisor stops the bodies if that is wanted, so Celery's part is always a warm shutdown."""
        if os.getpid() != pid:
            return
        if (board.header.draining or number == signal.SIGQUIT) and not board.header.forced:
            board.header.forced_at = time.monotonic()
            board.header.forced = True
        board.header.draining = True
        state.should_stop = 0  # type: ignore[assignment]

    class SupervisedWorker(Worker):
        def install_platform_tweaks(self, worker: Any) -> None:
            """Our own signal handlers stay."""

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, stop)
    app.steps["worker"].add(MendPool)
    worker = SupervisedWorker(
        app=app,
        hostname=name,
        concurrency=slots,
        queues=[bell_queue(queue) for queue in queues],
        pool_cls="prefork",
        consumer_cls=EagerConsumer,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    gc.freeze()  # so that the children neither scan nor copy what is loaded by now
    worker.start()
    return int(worker.exitcode or 0)


class MendPool(bootsteps.StartStopStep):
    """Left alone, Celery often takes five seconds to replace a dead child and free its slot."""

    requires = ("celery.worker.components:Pool",)

    def register_with_event_loop(self, worker: Any, hub: Any) -> None:
        hub.call_repeatedly(MEND_POOL_EVERY, worker.pool.maintain_pool)


class EagerConsumer(Consumer):
    """Celery's own pauses grow to 30 s, for which work would lie idle after Redis is back."""

    def ensure_connected(self, conn: Any) -> Any:
        def report(error: Exception, interval: float) -> None:
            if not self.broker_connection_retry_attempt:
                logger.warning("Cannot reach Redis, and will keep trying: %s", error)
            self.broker_connection_retry_attempt += 1

        pauses = {"interval_start": RECONNECT_EVERY, "interval_step": 0, "interval_max": RECONNECT_EVERY}
        conn.ensure_connection(report, None, callback=state.maybe_shutdown, **pauses)
        self.first_connection_attempt = False
        self.broker_connection_retry_attempt = 0
        return conn
