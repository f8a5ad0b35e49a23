"""The `threading.local` objects that modules keep, which is where a "current tenant" is often found."""

import copy
import gc
import sys
import threading
from collections import deque
from contextvars import Context
from types import FunctionType, ModuleType
from typing import Any

Values = dict[str, tuple[Any, Any]]
"""One thread's attributes of one object, each with a copy of its contents if it is a container."""
Snapshot = list[Values]
"""For each object that was known by then."""

Changes = dict[int, dict[str, Any]]
"""By its index, the attributes of each object that has left its defaults."""
_NOT_LOOKED_INTO = ModuleType, FunctionType, threading.local, list, tuple, dict, set, frozenset
_known: list[threading.local] = []
_after_import: dict[tuple[int, threading.Thread], Values] = {}
_searched: set[str] = set()
_module_count = 0
_searching = threading.RLock()


def snapshot() -> Snapshot:
    return [_values_of(local) if local.__dict__ else {} for local in find_all()]


def restore(values: Snapshot) -> None:
    """Give this thread those values. An object that was imported since then gets what its import left."""
    for index, local in enumerate(find_all()):
        own, wanted = local.__dict__, values[index] if index < len(values) else _first_values(index)
        if own or wanted:
            _set(own, wanted)


class Stage:
    """A thread on which attempts take turns. Each puts its own values in for its turn, and takes them out again."""

    def __init__(self) -> None:
        self._defaults: Snapshot = []
        self._own: list[dict[str, Any]] = []
        self._expected: list[dict[str, Any]] = []
        self._extend(snapshot())

    def put_in(self, changes: Changes) -> None:
        for index, values in changes.items():
            own = _known[index].__dict__
            own.clear()
            own.update(values)

    def take_out(self) -> Changes:
        if len(find_all()) > len(self._own):
            self._extend([_first_values(index) for index in range(len(self._own), len(_known))])
        if _are_equal(self._own, self._expected):
            return {}
        changes = {}
        for index, (own, defaults) in enumerate(zip(self._own, self._defaults, strict=True)):
            if not _are_equal(own, self._expected[index]):
                lent = {id(value) for value, contents in defaults.values() if contents is not None}
                changes[index] = {name: copy.copy(each) if id(each) in lent else each for name, each in own.items()}
                _set(own, defaults)
        return changes

    def _extend(self, defaults: Snapshot) -> None:
        for values in defaults:
            self._own.append(_known[len(self._own)].__dict__)
            self._defaults.append(values)
            self._expected.append({name: each if held is None else held for name, (each, held) in values.items()})


def _are_equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # as an array's comparison does
        return False


def _set(own: dict[str, Any], wanted: Values) -> None:
    own.clear()
    for name, (value, contents) in wanted.items():
        own[name] = value
        if contents is not None:
            value.clear()
            value.extend(contents) if isinstance(value, list | deque) else value.update(contents)


def note_import(module: ModuleType, known_before: int) -> None:
    _search(module)  # it was in sys.modules, and so may have been searched, while it was still empty
    for index, local in list(enumerate(find_all()))[known_before:]:
        _after_import[index, threading.current_thread()] = _values_of(local)


def find_all() -> list[threading.local]:
    global _module_count
    if len(sys.modules) != _module_count:
        with _searching:
            modules = sys.modules.copy()
            for name in modules.keys() - _searched:
                _search(modules[name])
            _searched.update(modules)
            _module_count = len(modules)
    return _known


def _values_of(local: threading.local) -> Values:
    return {
        name: (value, copy.copy(value) if issubclass(type(value), list | dict | set | deque) else None)
        for name, value in vars(local).items()
    }


def _first_values(index: int) -> Values:
    local, values = _known[index], _after_import.get((index, threading.current_thread()), {})
    if not values and type(local) is not threading.local:  # a subclass's __init__ runs once for each thread
        thread = threading.Thread(target=lambda: values.update(_values_of(local)))
        Context().run(thread.start)  # outside the attempt's crew
        thread.join()
    return values


def _search(module: object) -> None:
    """At the top of the module, and on its classes and objects."""
    for value in _attributes(module):
        is_looked_into = not issubclass(type(value), _NOT_LOOKED_INTO)
        for each in _attributes(value) if is_looked_into else [value]:
            if issubclass(type(each), threading.local) and not any(each is other for other in _known):
                _known.append(each)


def _attributes(owner: object) -> list[Any]:
    """Through the garbage collector, since even reading `__dict__` wakes some lazy objects."""
    return [
        each for part in gc.get_referents(owner) for each in (list(part.values()) if type(part) is dict else [part])
    ]
