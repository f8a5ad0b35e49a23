"""Starts the parts of a role: its supervisor, children, shared processes and beat.

Each is a fork. But a fork loses threads, and shares its parent's pipes and exit handlers. So if loading the project has
set up any of those, the fork runs the role's command again and loads the project for itself.
"""

import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from orchestrator.patches import exit_handlers, process_pools
from orchestrator.store.functions import RELEASE

logger = logging.getLogger(__name__)

HANDOVER = "ORCHESTRATOR_PART"
TIME_TO_LOAD = 300
# The exit handlers of these modules act on the process that runs them, and on no other.
FIT_FOR_FORKS = (
    "billiard.util", "certifi.core", "colorama.initialise", "coverage.control", "logging", "multiprocessing.util",
    "psycopg.connection", "sentry_sdk.integrations.atexit", "weakref",
)  # fmt: skip
CANNOT_LOAD = (
    "Loading the project has set up %s, so each child should load it for itself. But a second load fails, so the "
    "children are forks, in which that may not work. Move what can run only once, such as a server, out of loading.\n%s"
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
    try:
        environment = {**os.environ, HANDOVER: "null"}
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace"}
        trial = subprocess.run(command, env=environment, timeout=TIME_TO_LOAD, check=False, **options)
        error = None if trial.stdout.endswith(HANDOVER) else trial.stderr[-2000:]
    except (OSError, subprocess.TimeoutExpired) as failure:
        error = str(failure)
    if error is None:
        _command = command
        logger.info("Loading the project has set up %s, so each child loads it for itself.", reason)
    else:
        logger.warning(CANNOT_LOAD, reason, error)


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
        sys.stdout.flush()
        os.write(1, HANDOVER.encode())
        os.close(1)
        os.close(2)
        os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_WRONLY)
        sys.exit(0)
    release, descriptors, part = handover
    if release != RELEASE:
        logger.critical("Another release of the orchestrator has been installed, so this role stops.")
        os.kill(os.getppid(), signal.SIGTERM)
        os._exit(1)
    _set_inheritable(descriptors, False)
    return list(part)


def _lost_in_a_fork() -> str | None:
    ours = sum(thread.name.startswith("orchestrator-") for thread in threading.enumerate())
    if psutil.Process().num_threads() > 1 + ours:
        return "threads"
    if process_pools.all_pools() or multiprocessing.active_children():
        return "processes of `multiprocessing`"
    modules = {str(getattr(handler, "__module__", None)) for handler in exit_handlers.registered()}
    unknown = sorted(name for name in modules.difference(FIT_FOR_FORKS) if not name.startswith("orchestrator."))
    return f"an exit handler of {unknown[0]}" if unknown else None


def _set_inheritable(descriptors: list[int], is_inheritable: bool) -> None:
    for descriptor in descriptors:
        with suppress(OSError):
            os.set_inheritable(descriptor, is_inheritable or descriptor <= 2)
