"""Kills a child's process group, and with it whatever the body started."""

import os
import signal
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

LAST_RESORT = """
trap '' HUP INT QUIT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
"""


def kill_child(pid: int) -> None:
    """A living child, its group, and those of its descendants that made a group of their own."""
    victims = _descendants(pid)
    _kill_group(pid)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    _kill_each(victims)


def empty_group(group: int) -> bool:
    """Kill a group's members. True once none is left but zombies, which nobody may ever reap."""
    if not _kill_group(group):
        return True
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def kill_leftovers(outer_group: int) -> None:
    """In a child, after a body: kill all else in its group. Four system calls if there is nothing."""
    strays = _descendants(os.getpid()) if _has_children() else []
    _kill_each(strays)
    os.setpgid(0, outer_group)
    try:
        while not empty_group(os.getpid()):
            time.sleep(0.005)
    finally:
        os.setpgid(0, 0)
    for stray in strays:
        with suppress(ChildProcessError):
            os.waitpid(stray.pid, 0)


class LastResort:
    """A shell that kills the groups when the supervisor dies, even if the worker and the children die with it."""

    def __init__(self) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", LAST_RESORT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )

    def cover(self, groups: Iterable[int]) -> None:
        assert self._shell.stdin
        with suppress(BrokenPipeError):
            self._shell.stdin.write(f"{' '.join(map(str, groups))}\n".encode())


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _kill_group(group: int) -> bool:
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True
