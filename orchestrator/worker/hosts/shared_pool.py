"""Starts a worker's shared processes, when tasks are ready for one."""

import os
import time
from collections.abc import Callable

from orchestrator import machine
from orchestrator.worker.supervise.board import Board

MOST_REGULAR = 4
MOST_FOR_SUSPECTS = 16


class SharedPool:
    """`fork` starts a shared process for a crowd, and returns its id."""

    def __init__(self, board: Board, fork: Callable[[int], int]) -> None:
        self._board = board
        self._fork = fork
        self._pids: set[int] = set()
        self._most_regular = min(MOST_REGULAR, machine.cores())

    def tend(self) -> None:
        board, wanted = self._board, self._board.header.crowds_wanted
        self._pids = {pid for pid in self._pids if os.waitpid(pid, os.WNOHANG)[0] == 0}
        posts = board.shared_processes()
        is_starting = self._pids - {post.pid for post in posts if post.watched}
        if board.header.draining or is_starting or len(posts) == len(board.shared_posts):
            return
        for crowd in (1 << bit >> 1 for bit in range(wanted.bit_length()) if wanted >> bit & 1):
            if self._needs_another(crowd):
                self._pids.add(self._fork(crowd))
                return

    def wait(self) -> None:
        """Until they have drained."""
        while self._pids:
            self.tend()
            time.sleep(0.02)

    def _needs_another(self, crowd: int) -> bool:
        posts = self._board.shared_processes()
        serving = [post for post in posts if post.crowd == crowd and post.admits and not post.loop_is_stuck()]
        if crowd:
            has_room = sum(post.running for post in posts) < self._board.plan.io_slots
            is_allowed = sum(bool(post.crowd) for post in posts) < MOST_FOR_SUSPECTS
            return has_room and is_allowed and all(post.running >= crowd for post in serving)
        return len(serving) < self._most_regular and all(post.is_strained for post in serving)
