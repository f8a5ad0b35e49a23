"""The supervisor: a process of its own, so that a body which holds the GIL cannot starve it."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from django.db import Error

from orchestrator import background
from orchestrator.conf import settings
from orchestrator.definitions import registry, versions
from orchestrator.engine import leases
from orchestrator.engine.exchange import Verdict
from orchestrator.engine.leases import Lease
from orchestrator.runner.notifier import Notifier
from orchestrator.store import database
from orchestrator.store.redis_link import link
from orchestrator.worker.supervise.board import Board
from orchestrator.worker.supervise.bookkeeper import Bookkeeper
from orchestrator.worker.supervise.renewer import Renewer
from orchestrator.worker.supervise.watchdog import Watchdog

logger = logging.getLogger(__name__)

LOOK_EVERY = 0.05
RETRY_EVERY = 0.2
TIME_TO_CLOSE = 5.0


def supervise(board: Board, on_end: Callable[[Verdict], None]) -> None:
    """Runs until the worker closes or dies."""
    plan = board.plan
    description = {
        "name": plan.name,
        "queues": list(plan.queues),
        "slots": plan.children,
        "io_slots": plan.io_slots,
        "names": registry.names(),
        "versions": versions.of_processes(),
        "token": board.token,
    }
    watchdog, lease, notifier = (
        Watchdog(board, settings().stop_grace),
        Lease(description, settings().lease),
        Notifier(on_end),
    )
    renewer = Renewer(board, watchdog, lease)
    bookkeeper = Bookkeeper(board, watchdog, lease, renewer, notifier)
    closed = threading.Event()

    def close_books() -> None:
        renewing.join()
        link().tolerate(lambda: link().roster.sign_out(board.token))
        renewer.renew()
        renewer.renew()
        bookkeeper.end_abandoned()
        leases.give_up(lease)

    watchdog.renew_now.set()
    renewing = _repeat("lease", renewer.keep, closed, None)
    bookkeeping = _repeat("bookkeeper", bookkeeper.keep, closed, close_books)
    while os.getppid() == board.header.worker_pid and not board.header.closing:
        watchdog.look()
        time.sleep(LOOK_EVERY)
    while board.taken():
        watchdog.look(kill_all=True)
        time.sleep(0.01)
    closed.set()
    watchdog.renew_now.set()
    renewer.has_renewed.set()
    bookkeeping.join(TIME_TO_CLOSE)
    notifier.close(TIME_TO_CLOSE)


def _repeat(
    name: str,
    duty: Callable[[], None],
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
            closed.wait(RETRY_EVERY * failing)
        if last:
            with suppress(Error):  # the lease then runs out by itself
                last()

    return background.start(name, loop)
