"""The worker's side of the supervision: it stands in if the supervisor fails."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator import background
from orchestrator.worker.supervise import groups
from orchestrator.worker.supervise.board import Board

logger = logging.getLogger(__name__)

LOOK_EVERY = 0.1


@contextmanager
def standing_by(board: Board, supervisor_pid: int) -> Iterator[None]:
    standby = background.start("standby", lambda: _stand_by(board, supervisor_pid))
    try:
        yield
    finally:
        board.header.closing = True
        standby.join()


def _stand_by(board: Board, supervisor_pid: int) -> None:
    while os.waitpid(supervisor_pid, os.WNOHANG)[0] == 0:
        time.sleep(LOOK_EVERY)
        for post in board.taken():
            # The supervisor should have done this by now, so it must be frozen.
            if board.is_overstaying(post) and time.monotonic() > board.header.lease_ends + LOOK_EVERY:
                groups.kill_child(post.pid)
    if not board.header.closing:
        board.header.lease_id = 0
        for post in board.taken():
            groups.kill_child(post.pid)
        logger.critical("The supervisor died, so this worker has killed its bodies and exits.")
        os._exit(1)
