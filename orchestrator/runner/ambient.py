"""The state that a body shares with the whole program, such as the working folder and the environment."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at a thirtieth of an empty task's cost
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
from typing import Any, ClassVar

Setting = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read a value, and how to put it back."""


def _folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _attribute(owner: object, name: str) -> Setting:
    return partial(getattr, owner, name), partial(setattr, owner, name)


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
    (lambda: logging.root.manager.disable, logging.disable),
    (lambda: list(warnings.filters), _set_warnings),
    (partial(os.getpriority, os.PRIO_PROCESS, 0), partial(os.setpriority, os.PRIO_PROCESS, 0)),
    *(_attribute(sys, stream) for stream in ("stdin", "stdout", "stderr")),
    *(
        (partial(resource.getrlimit, limit), partial(resource.setrlimit, limit))
        for limit in (getattr(resource, f"RLIMIT_{name}") for name in ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC"))
    ),
]
SIGNALS = [
    getattr(signal, f"SIG{name}") for name in ("ALRM", "CHLD", "HUP", "INT", "PIPE", "QUIT", "TERM", "USR1", "USR2")
]


class Ambient:
    """A snapshot."""

    def __init__(self, *, with_signals: bool) -> None:
        numbers = SIGNALS if with_signals else ()
        settings = SETTINGS + [(partial(_signal.getsignal, n), partial(_signal.signal, n)) for n in numbers]
        self._snapshot = [(read, write, read()) for read, write in settings]
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        os.environ.__class__ = os.environb.__class__ = _Environment

    def lend(self) -> None:
        _Environment.former = {}

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """What the block changes becomes the default, unless the body had changed it first."""
        untouched = [index for index, (read, _) in enumerate(SETTINGS) if read() == self._snapshot[index][2]]
        former, _Environment.former = _Environment.former, None
        try:
            yield
        finally:
            _Environment.former = former
        for index in untouched:
            self._snapshot[index] = (*SETTINGS[index], SETTINGS[index][0]())

    def is_changed(self) -> bool:
        return bool(_Environment.former) or any(read() != value for read, _, value in self._snapshot)

    def restore(self) -> None:
        """Raises if something cannot be put back, as a lowered priority cannot."""
        os.umask(self._umask)
        former, _Environment.former = _Environment.former, None
        for name, value in (former or {}).items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if former and "TZ" in former:
            time.tzset()
        for read, write, value in self._snapshot:
            if read() != value:
                write(value)


class _Environment(type(os.environ)):  # type: ignore[misc]
    """Notes what a body changes."""

    former: ClassVar[dict[str, str | None] | None] = None

    def __setitem__(self, name: str, value: str) -> None:
        self._note(name)
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        self._note(name)
        super().__delitem__(name)

    def _note(self, name: str | bytes) -> None:
        if (former := _Environment.former) is not None:
            former.setdefault(os.fsdecode(name), os.environ.get(os.fsdecode(name)))
