"""The life of each process that a worker or a scheduler starts."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, NoReturn

from billiard.pool import EX_RECYCLE
from celery.platforms import set_pdeathsig  # type: ignore[attr-defined]
from celery.result import allow_join_result

from orchestrator import tracing
from orchestrator.engine import recovery
from orchestrator.patches import celery_signals, psycopg_waits
from orchestrator.runner import exiting
from orchestrator.runner.isolation import subprocesses
from orchestrator.scheduler.beat import run_beat
from orchestrator.store import database
from orchestrator.worker import spawn
from orchestrator.worker.celery.app import make_app
from orchestrator.worker.celery.events import Events
from orchestrator.worker.hosts.child import Child
from orchestrator.worker.hosts.shared import SharedProcess
from orchestrator.worker.plan import Plan
from orchestrator.worker.supervise import groups
from orchestrator.worker.supervise.board import Board
from orchestrator.worker.supervise.supervisor import supervise

logger = logging.getLogger(__name__)

CHILD, SHARED_PROCESS, SUPERVISOR, BEAT = "child", "shared process", "supervisor", "beat"


class Parts:
    """Make it once the project is loaded."""

    board: Board

    def __init__(self, plan: Plan) -> None:
        self.plan, self._roles_pid = plan, os.getpid()
        self._context: Context = copy_context()
        database.prepare_for_workers()
        psycopg_waits.install()
        self._restore_hosts_app: Callable[[], None] = celery_signals.shut_out()
        self.app = make_app()
        self._events = Events(self.app, plan.name)

    def fork(self, part: str, crowd: int = 0) -> int:
        return spawn.fork(lambda: self.become(part, crowd))

    def become(self, part: str, crowd: int = 0) -> None:
        """In a new fork. Only a child returns, if it has drained."""
        if part in (CHILD, SHARED_PROCESS):
            os.environ.setdefault("PGAPPNAME", recovery.mark_of(self.board.token, os.getpid()))
            self.board.header.hosts_begun += 1
            groups.lead_group(self.board.token)
        else:  # signals that are meant for the worker must leave these to see it out
            os.setpgid(0, 0) if part == SUPERVISOR else set_pdeathsig("SIGKILL")
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTTOU):
                signal.signal(number, signal.SIG_IGN)
        if os.getppid() != self._roles_pid:  # it has died too soon to take this process with it
            os._exit(1)
        spawn.load_again_if_needed(part, crowd, self.plan, None if part == BEAT else self.board.descriptor)
        self._live(part, crowd)

    @classmethod
    def resume(cls, part: str, crowd: int, plan: list[Any], board: int | None) -> NoReturn:
        """In a part that has loaded the project again."""
        parts = cls(Plan(*plan))
        if board is not None:
            parts.board = Board(parts.plan, board)
        parts._live(part, crowd)
        os._exit(0)

    def _live(self, part: str, crowd: int) -> None:
        status = 0
        try:
            self._restore_hosts_app()  # Celery has just made ours current
            status = Context().run(self._serve, part, crowd)
        except BaseException:
            logger.exception("The %s has failed.", part)
            status = 1
            time.sleep(part == SHARED_PROCESS)  # so that its successors do not flood the log
        with suppress(Exception), tracing.muted():
            self._events.flush()
        self._context.copy().run(exiting.run_handlers)
        if part in (CHILD, SHARED_PROCESS):
            subprocesses.kill_all_but(())
        if status or part != CHILD:
            os._exit(status)

    def _serve(self, part: str, crowd: int) -> int:
        if part in (SUPERVISOR, BEAT):
            with tracing.muted():
                supervise(self.board, self._events.ended) if part == SUPERVISOR else run_beat(self._events.ended)
            return 0
        arguments = self.board, self.plan, self._events
        host = Child(*arguments) if part == CHILD else SharedProcess(*arguments, crowd)
        with allow_join_result():  # a body may wait for one of the host project's tasks
            host.serve(self._context)
        subprocesses.kill_all_but(host.lasting_subprocesses)  # or an exit handler would wait for a pool's workers
        if host.retiring_for:
            logger.info("This %s makes way for a new one: %s.", part, host.retiring_for)
        return EX_RECYCLE if host.retiring_for else 0
