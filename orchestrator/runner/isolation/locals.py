"""Gives each attempt its own values in every `threading.local`, which is where a "current tenant" is often found."""

import copy
import threading
from collections import deque
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from orchestrator.patches import thread_locals

Values = dict[int, dict[str, Any]]
"""By each local's serial number, its attributes."""

_of_threads: WeakKeyDictionary[threading.Thread, "ThreadLocals"] = WeakKeyDictionary()


class ThreadLocals:
    """Of one thread, on which attempts take turns. Each puts its values in for its turn, and takes them out again."""

    def __init__(self) -> None:
        self._known: thread_locals.Known = {}
        self._present: Values = {}
        """The locals' own dicts for this thread."""
        self._defaults: Values = {}
        self._expected: Values = {}
        """The defaults, with a copy of each container, since a body may change one in place."""
        self.catch_up(as_they_are=True)

    def put_in(self, values: Values) -> None:
        self.catch_up(as_they_are=True)
        for serial in values.keys() & self._present.keys():
            self._present[serial].clear()
            self._present[serial].update(values[serial])

    def take_out(self) -> Values:
        """Puts the defaults back, and returns what differed from them."""
        if thread_locals.known() is not self._known:
            self.catch_up(as_they_are=False)
        if _are_equal(self._present, self._expected):
            return {}
        changed = {}
        for serial, present in self._present.items():
            if not _are_equal(present, expected := self._expected[serial]):
                changed[serial] = self._copy_of(serial)
                present.clear()
                present.update(self._defaults[serial])
                for name, container in present.items():
                    if container is not expected[name]:
                        container.clear()
                        (container.extend if isinstance(container, list | deque) else container.update)(expected[name])
        return changed

    def visible(self) -> Values:
        """All of this thread's values, for a thread that stands in for it."""
        self.catch_up(as_they_are=False)
        return {serial: dict(present) for serial, present in self._present.items() if present}

    def catch_up(self, *, as_they_are: bool) -> None:
        """Learn of new locals. Their defaults are either this thread's present values, or those of a new thread."""
        known = thread_locals.known()
        if known is self._known:
            return
        for serial in self._present.keys() - known.keys():
            del self._present[serial], self._defaults[serial], self._expected[serial]
        for serial in known.keys() - self._known.keys():
            if (local := known[serial]()) is not None and not thread_locals.holds_connections(local):
                with suppress(Exception):  # its __init__ runs once for each thread, and may fail
                    present = thread_locals.values_of(local)
                    defaults = dict(present) if as_they_are else _as_when_new(local, present)
                    self._present[serial], self._defaults[serial] = present, defaults
                    self._expected[serial] = {name: _contents_of(value) for name, value in defaults.items()}
        self._known = known

    def _copy_of(self, serial: int) -> dict[str, Any]:
        lent = set(map(id, self._defaults[serial].values()))
        return {name: _contents_of(each) if id(each) in lent else each for name, each in self._present[serial].items()}


def of_this_thread() -> ThreadLocals:
    """The thread's values at the first call are its defaults."""
    thread = threading.current_thread()
    return _of_threads.get(thread) or _of_threads.setdefault(thread, ThreadLocals())


def take_as_defaults() -> ThreadLocals:
    """This thread's present values."""
    _of_threads.pop(threading.current_thread(), None)
    return of_this_thread()


def _contents_of(value: Any) -> Any:
    return copy.copy(value) if issubclass(type(value), list | dict | set | deque) else value


def _are_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # as an array's comparison does
        return False


def _as_when_new(local: threading.local, present: dict[str, Any]) -> dict[str, Any]:
    """Made in this thread, since what an `__init__` opens may be of no use in another."""
    values = dict(present)
    present.clear()
    try:
        thread_locals.initialize(local)
        return dict(present)
    finally:
        present.clear()
        present.update(values)
