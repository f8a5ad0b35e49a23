"""Finds every `threading.local` of the program, however and whenever it was made.

Python has no hook on their construction, and a subclass or an imported name would bypass a replacement. But in CPython
each instance holds a reference to its class. So the classes' reference counts tell, at almost no cost, when the garbage
collector must be asked for new instances.
"""

import gc
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import Any

from django.db import connections

Known = dict[int, weakref.ref[threading.local]]
"""By serial number. It is replaced, and never changed."""

_known: Known = {}
_serials = count()
_kinds: list[type] = []
_references: list[int] = []
"""To each of those classes, when `_known` was last complete."""
_other_references: list[int] = []
"""Those of them that came from no instance."""
_kind_of: dict[int, int] = {}
_serial_at: dict[int, int] = {}
_dead: list[tuple[int, int]] = []
_searching = threading.RLock()


def known() -> Known:
    if _dead or not _references or list(map(sys.getrefcount, _kinds)) != _references:
        with _searching:
            _search()
    return _known


def values_of(local: threading.local) -> dict[str, Any]:
    """This thread's own, past any `__getattribute__` of a subclass."""
    return threading.local.__getattribute__(local, "__dict__")  # type: ignore[no-any-return]


def initialize(local: threading.local) -> None:
    """Runs a subclass's `__init__` as a new thread would. Only the collector shows the arguments for that."""
    if type(local).__init__ is not threading.local.__init__:
        kept = gc.get_referents(local)
        kept = kept[next(index for index, each in enumerate(kept) if each is type(local)) :]
        args = next(each for each in kept if type(each) is tuple)
        kwargs = next((each for each in kept if type(each) is dict and all(type(name) is str for name in each)), {})
        type(local).__init__(local, *args, **kwargs)


def holds_connections(local: threading.local) -> bool:
    """Django's connections are lent by other means."""
    return local is connections._connections._storage  # type: ignore[attr-defined]


def _search() -> None:
    global _known, _references, _other_references
    _known, _references = dict(_known), []
    while _dead:
        serial, address = _dead.pop()
        del _known[serial], _kind_of[serial]
        if _serial_at[address] == serial:
            del _serial_at[address]
    for generation in (0, 1):  # where a new one nearly always is
        references = list(map(sys.getrefcount, _kinds))
        _add(gc.get_objects(generation))
        if _kinds and _without_instances(references) == _other_references:
            _references = references
            return
    _kinds[:] = dict.fromkeys(_family_of(threading.local))
    references = list(map(sys.getrefcount, _kinds))
    _add(gc.get_referrers(*_kinds))
    before, _other_references = _other_references, _without_instances(references)
    # Another thread may have held a reference for a moment, whose loss could hide a new instance. So look twice.
    _references = references if _other_references == before else []


def _add(objects: Iterable[object]) -> None:
    for each in objects:
        if issubclass(type(each), threading.local):
            found = _known.get(_serial_at.get(id(each), -1))
            if found is None or found() is not each:
                serial = _serial_at[id(each)] = next(_serials)
                _known[serial], _kind_of[serial] = _reference_to(each, serial), id(type(each))


def _reference_to(local: Any, serial: int) -> weakref.ref[threading.local]:
    death, note = (serial, id(local)), _dead.append  # at exit, a local may outlive this module's variables
    return weakref.ref(local, lambda _: note(death))


def _without_instances(references: list[int]) -> list[int]:
    instances = Counter(_kind_of.values())
    return [total - instances[kind] for total, kind in zip(references, map(id, _kinds), strict=True)]


def _family_of(kind: type) -> list[type]:
    subclasses: list[type] = type.__subclasses__(kind)
    return [kind, *(each for subclass in subclasses for each in _family_of(subclass))]


def _renew_lock() -> None:
    global _searching
    _searching = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
