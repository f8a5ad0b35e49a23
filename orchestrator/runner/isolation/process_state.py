"""The state that a body shares with the whole program, such as the working folder and the environment."""

import gc
import locale
import logging
import os
import resource
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import call
from typing import Any

from orchestrator.patches.program_state import environment, get_handler, set_handler

Setting = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read a value, and how to put it back."""


def _folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _set_warnings(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


SETTINGS: list[Setting] = [
    (_folder, os.chdir),
    (partial(locale.setlocale, locale.LC_ALL), partial(locale.setlocale, locale.LC_ALL)),
    (socket.getdefaulttimeout, socket.setdefaulttimeout),
    (sys.getrecursionlimit, sys.setrecursionlimit),
    (gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()),
    (gc.get_threshold, lambda thresholds: gc.set_threshold(*thresholds)),
    (lambda: list(sys.path), lambda folders: sys.path.__setitem__(slice(None), folders)),
    (partial(getattr, logging.root.manager, "disable"), logging.disable),
    (lambda: list(warnings.filters), _set_warnings),
    (partial(os.getpriority, os.PRIO_PROCESS, 0), partial(os.setpriority, os.PRIO_PROCESS, 0)),
    *((partial(getattr, sys, stream), partial(setattr, sys, stream)) for stream in ("stdin", "stdout", "stderr")),
    *(
        (partial(resource.getrlimit, limit), partial(resource.setrlimit, limit))
        for limit in (getattr(resource, f"RLIMIT_{name}") for name in ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC"))
    ),
]
HANDLERS: list[Setting] = [
    (partial(get_handler, number), partial(set_handler, number))
    for name in ("ALRM", "CHLD", "HUP", "INT", "PIPE", "QUIT", "TERM", "USR1", "USR2")
    for number in [getattr(signal, f"SIG{name}")]
]


class ProcessState:
    """A snapshot."""

    def __init__(self, *, with_signals: bool) -> None:
        self._readers, self._writers = zip(*SETTINGS, *HANDLERS * with_signals, strict=True)
        self._values, self._environment = self._read(), dict(environment)
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def is_changed(self) -> bool:
        return environment != self._environment or self._read() != self._values

    def restore(self) -> None:
        """Raises if something cannot be put back, as a lowered priority cannot."""
        os.umask(self._umask)
        if not self.is_changed():
            return
        for name in (names := _differences(environment, self._environment)):
            os.environb.pop(name, None)
            os.environb.update({name: self._environment[name]} if name in self._environment else {})
        if b"TZ" in names:
            time.tzset()
        for present, write, value in zip(self._read(), self._writers, self._values, strict=True):
            if present != value:
                write(value)

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """What the block changes joins the snapshot, unless it is a signal handler or the body had changed it first."""
        values, variables = self._read()[: len(SETTINGS)], dict(environment)
        yield
        for index, (before, after) in enumerate(zip(values, self._read(), strict=False)):
            if before == self._values[index]:
                self._values[index] = after
        for name in _differences(environment, variables) - _differences(variables, self._environment):
            self._environment.pop(name, None)
            self._environment.update({name: environment[name]} if name in environment else {})

    def _read(self) -> list[Any]:
        return list(map(call, self._readers))


def _differences(one: dict[bytes, bytes], other: dict[bytes, bytes]) -> set[bytes]:
    return {name for name, _ in one.items() ^ other.items()}
