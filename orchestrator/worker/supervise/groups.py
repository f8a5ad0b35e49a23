"""Kills a child, and whatever its bodies have started.

A subprocess can leave the child's process group, as `timeout` does, and can be orphaned. So the child
adopts its orphans and, for when it has died itself, marks the environment that they inherit.
"""

import os
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress

import psutil

from orchestrator.local.child import prctl
from orchestrator.runner.isolation.subprocesses import descendants, kill_each

MARK = "ORCHESTRATOR_CHILD"
PR_SET_CHILD_SUBREAPER = 36
LAST_RESORT = """
trap '' HUP INT QUIT TERM
while read -r line; do groups=$line; done
for group in $groups; do
    kill -s KILL -- "-$group"
    kill -s KILL $(grep -lsxz "$1-$group" /proc/[0-9]*/environ | cut -d / -f 3)
done
"""


def lead_group(token: str) -> None:
    os.setsid()  # with no terminal, which would stop a subprocess that touched it
    os.environ[MARK] = f"{token}-{os.getpid()}"
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def kill_child(pid: int) -> None:
    victims = descendants(pid)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    kill_each(victims)


def kill_remains(pid: int, token: str) -> bool:
    """After a child's death. True once nothing is left but zombies, which nobody may ever reap."""
    remains = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_ours = os.getpgid(process.pid) == pid or process.environ().get(MARK) == f"{token}-{pid}"
            if is_ours and process.status() != psutil.STATUS_ZOMBIE:
                remains.append(process)
    kill_each(remains)
    return not remains


class LastResort:
    """A shell that does the same when the supervisor dies, even if the worker and the children die with it."""

    def __init__(self, token: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", LAST_RESORT, "sh", f"{MARK}={token}"],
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
