"""Starts the parts of a role: its supervisor, children, shared processes and beat.

Each is a fork. But a fork loses threads, and shares its parent's pipes and exit handlers. So if loading the project has
set up any of those, the fork runs the role's command again and loads the project for itself.
"""

import gc
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

from orchestrator.patches import exit_handlers
from orchestrator.runner import exiting
from orchestrator.store.functions import RELEASE

logger = logging.getLogger(__name__)

HANDOVER = "ORCHESTRATOR_PART"
LOADED = "The orchestrator has loaded the project."
TIME_TO_LOAD = 300
# The exit handlers of these modules act on the process that runs them, and on no other.
FIT_FOR_FORKS = (
    "billiard.util", "certifi.core", "colorama.initialise", "coverage.control", "logging", "multiprocessing.util",
    "psycopg.connection", "sentry_sdk.integrations.atexit", "weakref",
)  # fmt: skip
CANNOT_LOAD = (
    "A second load of the project fails, so the children are forks, in which what loading has set up may not work. "
    "Move what can run only once, such as a server, out of loading.\n%s"
)

_command: list[str] | None = None
"""Unless the parts stay forks."""


def choose_how() -> None:
    """Before the role starts its first part."""
    global _command
    if _command or not (reason := _lost_in_a_fork()):
        return
    command, main = [sys.executable, *sys.orig_argv[1:]], sys.modules["__main__"]
    if (
        getattr(main, "__spec__", None) is None
        and (script := getattr(main, "__file__", None))
        and sys.argv[0] in command
    ):
        command[command.index(sys.argv[0])] = script  # loading may have changed the working folder
    logger.info("Loading the project has set up %s, so each child is to load it for itself.", reason)
    if (error := _try_out(command)) is None:
        _command = command
    else:
        logger.warning(CANNOT_LOAD, error)


def fork(run: Callable[[], object]) -> int:
    """Returns the new process's id."""
    sys.stdout.flush()  # or the fork would write it again
    if pid := os.fork():
        return pid
    try:
        run()
    finally:
        os._exit(1)


def load_again_if_needed(*part: object) -> None:
    """In a new fork. If it loads the project again, `handed_over` there gives `part`."""
    if _command is None:
        for finalizer in exit_handlers.finalizers():
            finalizer.atexit = False  # such as one that deletes the parent's temporary folder
        return
    descriptors = list(map(int, os.listdir("/dev/fd")))
    _set_inheritable(descriptors, True)  # the board's, and those by which Celery knows that a child is alive
    os.execve(_command[0], _command, {**os.environ, HANDOVER: json.dumps([RELEASE, descriptors, part])})


def handed_over() -> list[Any] | None:
    """None in the role's own first process."""
    if HANDOVER not in os.environ:
        return None
    if (handover := json.loads(os.environ.pop(HANDOVER))) is None:  # the trial of `choose_how`
        os.write(1, LOADED.encode())
        exiting.run_handlers()
        os._exit(0)
    release, descriptors, part = handover
    if release != RELEASE:
        logger.critical("Another release of the orchestrator has been installed, which cannot serve this role.")
        os._exit(1)
    _set_inheritable(descriptors, False)
    return list(part)


def _try_out(command: list[str]) -> str | None:
    """The end of its output, unless it has loaded the project."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        trial = subprocess.Popen(command, env={**os.environ, HANDOVER: "null"}, start_new_session=True, **streams)
        try:
            with suppress(subprocess.TimeoutExpired):
                trial.wait(TIME_TO_LOAD)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(trial.pid, signal.SIGKILL)  # with whatever its loading has started
            trial.wait()
        output.seek(0)
        return None if LOADED in (text := output.read()) else text[-2000:]


def _lost_in_a_fork() -> str | None:
    ours = sum(thread.name.startswith("orchestrator-") for thread in threading.enumerate())
    if psutil.Process().num_threads() > 1 + ours:
        return "threads"
    pools = ProcessPoolExecutor, *ProcessPoolExecutor.__subclasses__()
    if any(type(each) in pools for each in gc.get_referrers(*pools)) or multiprocessing.active_children():
        return "processes of `multiprocessing`"
    modules = {str(getattr(handler, "__module__", None)) for handler in exit_handlers.registered()}
    unknown = sorted(name for name in modules.difference(FIT_FOR_FORKS) if not name.startswith("orchestrator."))
    return f"an exit handler of {unknown[0]}" if unknown else None


def _set_inheritable(descriptors: list[int], is_inheritable: bool) -> None:
    for descriptor in descriptors:
        with suppress(OSError):
            os.set_inheritable(descriptor, is_inheritable or descriptor <= 2)
