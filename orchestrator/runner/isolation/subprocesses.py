"""Kills what a body has started. A host adopts its orphans, so all of that stays among the host's descendants.

In a child, every new descendant is the body's. In a shared process the kernel tells which thread has started each
subprocess, and an orphan is known by a mark in its environment.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

import psutil

from orchestrator.patches import popen
from orchestrator.runner.current import running

MARK = "ORCHESTRATOR_FENCE"
TICK = 0.01
UNMARKED_STARTS = frozenset({"os.system", "os.posix_spawn", "os.fork", "os.forkpty"})
TRACKER, FORK_SERVER = ".resource_tracker import main", ".forkserver import main"

_of_threads: WeakKeyDictionary[threading.Thread, "ThreadChildren"] = WeakKeyDictionary()
_zombies: set[psutil.Process] = set()


class ThreadChildren:
    """The subprocesses that one thread has started. The main thread's also include the adopted orphans."""

    _descriptor, _close = os.open(os.devnull, os.O_RDONLY), staticmethod(os.close)

    def __init__(self) -> None:
        self.pids: set[bytes] = set()
        with suppress(OSError):  # it is not Linux, or has no descriptor to spare
            self._descriptor = os.open("/proc/thread-self/children", os.O_RDONLY)

    def has_new(self) -> bool:
        return not self.pids.issuperset(os.pread(self._descriptor, 4096, 0).split())

    def new(self) -> list[psutil.Process]:
        """Since the last call."""
        text = os.pread(self._descriptor, 4096, 0)
        if not (text or self.pids):
            return []
        while more := os.pread(self._descriptor, 4096, len(text)):
            text += more
        before, self.pids = self.pids, set(text.split())
        found = []
        for pid in self.pids - before:
            with suppress(psutil.Error):
                found.append(psutil.Process(int(pid)))
        return found

    def __del__(self) -> None:
        if "_descriptor" in vars(self):
            self._close(self._descriptor)


def of_this_thread() -> ThreadChildren:
    thread = threading.current_thread()
    return _of_threads.get(thread) or _of_threads.setdefault(thread, ThreadChildren())


def forget_this_thread() -> None:
    """At its end. The Thread object may live on, and would keep a descriptor."""
    _of_threads.pop(threading.current_thread(), None)


def mark_environments(application_name: str) -> None:
    """And notes each attempt that starts a process in a way which gives it no mark."""

    def note_unmarked(event: str, _: object) -> None:
        if event in UNMARKED_STARTS and (attempt := running.get()):
            attempt.has_unmarked = True

    def additions_to(environment: Mapping[str, str]) -> dict[str, str]:
        if (attempt := running.get()) is None:
            return {}
        attempt.has_marked = True
        is_ours = environment.get("PGAPPNAME") == application_name
        return {
            MARK: str(attempt.job.fence),
            **({"PGAPPNAME": f"{application_name} {attempt.job.fence}"} if is_ours else {}),
        }

    popen.install(additions_to)
    sys.addaudithook(note_unmarked)


def mark_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(MARK)
    return None


def birth_of(process: psutil.Process) -> float | None:
    """On the monotonic clock, and up to a `TICK` early. None once it has ended."""
    if not _alive([process]):
        return None
    since_boot = process.create_time() - psutil.boot_time()
    return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot)


def managed_among(started: Collection[psutil.Process]) -> set[psutil.Process]:
    """Those of `multiprocessing`, and so perhaps of a pool that many bodies use, as joblib's is."""
    return set(_alive(set(started).intersection(_of_multiprocessing()))) if started else set()


def kill_those_of(fence: int, started: Collection[psutil.Process]) -> bool:
    """In a shared process. Returns when they are dead, and says whether any was alive."""
    own = {each for each in started if mark_of(each) in (None, str(fence)) and not _runs(each, TRACKER, FORK_SERVER)}
    found_any = False
    while victims := _alive(own.union(each for each in descendants(os.getpid()) if mark_of(each) == str(fence))):
        own, found_any = {*victims, *(each for victim in victims for each in descendants(victim.pid))}, True
        kill_each(own)
        time.sleep(0.002)
    return found_any


def kill_all_but(spared: Collection[psutil.Process]) -> tuple[bool, bool]:
    """In a child. Says whether any was alive, and whether `multiprocessing` still counts on one of them."""
    found_any = is_managed = False
    with suppress(ChildProcessError):
        while spared or os.waitpid(-1, os.WNOHANG):
            children = [each for each in psutil.Process().children() if each not in spared]
            alive = _alive(each for child in children for each in (child, *descendants(child.pid)))
            is_managed |= any(_runs(each, TRACKER, FORK_SERVER) for each in alive) or bool(managed_among(alive))
            # A tracker deletes the others' semaphores, and exits, when the child has been replaced.
            if not (victims := [each for each in alive if not _runs(each, TRACKER)]):
                for zombie in children:
                    os.waitpid(zombie.pid, os.WNOHANG)
                break
            found_any = True
            kill_each(victims)
            time.sleep(0.002)
    return found_any, is_managed


def reap_orphans(spared: Collection[psutil.Process]) -> None:
    """Those that were zombies at the last call too, so that whoever has started one can still get its status."""
    global _zombies
    try:
        has_zombies = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    children = psutil.Process().children() if has_zombies else []
    zombies = set(children).difference(_alive(children), _of_multiprocessing() if children else (), spared)
    for zombie in zombies & _zombies:
        with suppress(ChildProcessError):
            if zombie.pid not in popen.by_pid:
                os.waitpid(zombie.pid, os.WNOHANG)
    _zombies = zombies


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def _of_multiprocessing() -> list[psutil.Process]:
    pids = {each.pid for each in multiprocessing.active_children()}
    return [each for each in descendants(os.getpid()) if each.pid in pids] if pids else []


def _runs(process: psutil.Process, *helpers: str) -> bool:
    with suppress(psutil.Error):
        return any(helper in word for word in process.cmdline() for helper in helpers)
    return False
