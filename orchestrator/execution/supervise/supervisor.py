"""The supervisor: a process of its own, so that a body which holds the GIL cannot starve it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error

from orchestrator import database
from orchestrator.conf import settings
from orchestrator.execution.supervise.board import Board
from orchestrator.execution.supervise.bookkeeper import Bookkeeper
from orchestrator.execution.supervise.lease import Lease
from orchestrator.execution.supervise.watch import Watch

logger = logging.getLogger(__name__)

LOOK_EVERY = 0.05
RETRY_EVERY = 0.2
TIME_TO_CLOSE = 5.0


def supervise(board: Board, worker_pid: int, name: str, queues: Sequence[str], slots: int) -> None:
    """Runs until the worker closes or dies."""
    # Signals meant for the worker must leave us to see it out.
    os.setpgid(0, 0)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)

    watch = Watch(board, settings().stop_grace)
    lease = Lease(board, name, queues, slots, settings().lease)
    bookkeeper = Bookkeeper(board, watch, lease.ids)
    closed = threading.Event()

    def close_books() -> None:
        bookkeeper.compare()
        lease.give_up()

    threads = [
        _repeat("lease", lease.keep, lease.renew_every, closed, None),
        _repeat("bookkeeper", bookkeeper.keep, 0, closed, close_books),
    ]
    while os.getppid() == worker_pid and not board.header.closing:
        watch.look()
        time.sleep(LOOK_EVERY)
    while board.taken():
        watch.look(kill_all=True)
        time.sleep(0.01)
    closed.set()
    watch.death.set()
    threads[1].join(TIME_TO_CLOSE)


def _repeat(
    name: str,
    duty: Callable[[], None],
    pause: float,
    closed: threading.Event,
    last: Callable[[], None] | None,
) -> threading.Thread:
    def loop() -> None:
        failing = False
        while not closed.is_set():
            try:
                duty()
            except Exception as error:
                if not failing:
                    logger.warning("The %s must wait: %s", name, error, exc_info=not isinstance(error, Error))
                database.discard_connection()
                failing = True
            else:
                failing = False
            closed.wait(RETRY_EVERY if failing else pause)
        if last:
            with suppress(Error):  # the lease then runs out by itself
                last()

    thread = threading.Thread(target=loop, name=f"orchestrator-{name}", daemon=True)
    thread.start()
    return thread
