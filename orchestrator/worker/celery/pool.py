"""The worker: a Celery prefork pool whose children pick their own work, under a supervisor."""

import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import billiard
from billiard.pool import EX_RECYCLE
from celery import Celery, bootsteps
from celery.apps.worker import Worker
from celery.concurrency import asynpool, prefork
from celery.exceptions import SecurityWarning
from celery.result import allow_join_result
from celery.worker import state
from celery.worker.consumer import Consumer
from django.db import Error, connections

from orchestrator import sentry
from orchestrator.definitions import versions
from orchestrator.patches import psycopg_waits
from orchestrator.processes.control.stalls import try_stalls_again
from orchestrator.store import database
from orchestrator.store.redis_link import link
from orchestrator.worker import child_state
from orchestrator.worker.celery import host
from orchestrator.worker.celery.app import make_app
from orchestrator.worker.celery.events import Events
from orchestrator.worker.celery.revoke import replace_revoke
from orchestrator.worker.child import Child
from orchestrator.worker.lifespan import Lifespan
from orchestrator.worker.shared.keeper import Keeper
from orchestrator.worker.shared.process import SharedProcess
from orchestrator.worker.supervise import groups
from orchestrator.worker.supervise.board import Board, Slots
from orchestrator.worker.supervise.standby import under_a_supervisor

logger = logging.getLogger(__name__)

RECONNECT_EVERY = 0.5
MEND_POOL_EVERY = 0.1


def run_worker(name: str, queues: Sequence[str], slots: Slots, lifespan: Lifespan) -> int:
    database.prepare_for_workers()
    psycopg_waits.install()
    billiard.set_start_method("fork", force=True)  # children share the board, and on macOS they would be spawned
    warnings.simplefilter("ignore", SecurityWarning)  # about running as root, with advice for another command
    warnings.filterwarnings("ignore", r"\s*In Celery 5.1")  # at each reconnect, about tasks that we do not have
    restore_hosts_app = host.shut_out()
    app = make_app()
    for hosts_task in list(app.tasks):
        app.tasks.unregister(hosts_task)
    events = Events(app, name)
    replace_revoke()
    versions.of_processes()

    def flush() -> None:
        events.flush()
        sentry.flush()

    def be_a_child() -> None:
        restore_hosts_app()  # Celery has just made ours current
        child = Child(board, queues, lifespan, events)
        with allow_join_result():  # a body may wait for one of the host's tasks
            reason = child.serve()
        child.decider.finalize()
        flush()
        if reason:
            logger.info("This child makes way for a new one: %s.", reason)
            os._exit(EX_RECYCLE)

    def be_a_shared_process(crowd: int) -> None:
        restore_hosts_app()
        with allow_join_result():
            SharedProcess(board, queues, crowd, lifespan, events).serve()
        flush()
        sys.stdout.flush()
        groups.kill_leftovers()

    sys.stdout.flush()  # or each fork would write it again
    with under_a_supervisor(name, queues, slots, events.ended, before_exit=flush) as board:
        logger.info("%s has %s slots for %s.", name, slots.children, ", ".join(queues) or "decisions")
        _try_stalls_again()
        keeper = Keeper(board, be_a_shared_process)
        status = _run_pool(app, board, name, be_a_child, keeper)
        board.header.draining = True
        keeper.wait()
    _try_stalls_again()  # in a rolling deploy, this one may have had the code that stalled them
    return status or int(board.header.is_too_old)


def _try_stalls_again() -> None:
    with suppress(Error):
        try_stalls_again()
    connections.close_all()


def _run_pool(app: Celery, board: Board, name: str, be_a_child: Callable[[], None], keeper: Keeper) -> int:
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

    class PoolChild(asynpool.Worker):
        def workloop(self, *args: Any, **kwargs: Any) -> Any:
            """Celery's own loop then waits for the word to exit. No message carries a task, which saves each a hop."""
            be_a_child()
            return super().workloop(*args, **kwargs)

    class OwnPool(prefork.TaskPool):
        class Pool(asynpool.AsynPool):
            Worker = PoolChild

    class MendPool(bootsteps.StartStopStep):
        """Left alone, Celery often takes five seconds to replace a dead child and free its slot."""

        requires = ("celery.worker.components:Pool",)

        def register_with_event_loop(self, worker: Any, hub: Any) -> None:
            hub.call_repeatedly(MEND_POOL_EVERY, worker.pool.maintain_pool)
            hub.call_repeatedly(MEND_POOL_EVERY, keeper.tend)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, stop)
    app.steps["worker"].add(MendPool)
    worker = SupervisedWorker(
        app=app,
        hostname=name,
        concurrency=board.slots.children,
        pool_cls=OwnPool,
        consumer_cls=EagerConsumer,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    child_state.prepare_for_forks()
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
