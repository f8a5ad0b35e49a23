"""Calls PAYLOAD_STORAGE under a deadline of our own, whatever timeouts its backend has."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from django.core.files.storage import Storage, storages

from orchestrator import background
from orchestrator.conf import settings

T = TypeVar("T")
Calls = SimpleQueue[tuple[Callable[[Storage], Any], Future[Any]]]

PATIENCE, PATIENCE_AFTER_A_TIMEOUT = 5.0, 1.0
MOST_HUNG = 64
SLICE = 0.05

_patience = PATIENCE
"""Short while the storage hangs, so that each further item costs little. Long while it is slow but answers."""
_idle: list[Calls] = []
_hung: set[Future[Any]] = set()


def call(action: Callable[[Storage], T], *, extra: float = 0, at_most: float = float("inf")) -> T:
    """Raises TimeoutError, or whatever the backend does. `extra` is the time that a large transfer needs."""
    global _patience
    if len(_hung) >= MOST_HUNG:
        raise TimeoutError(f"{MOST_HUNG} calls to it still hang")
    future, seconds = Future[T](), min(_patience + extra, at_most)
    _free_thread().put((action, future))
    try:
        # In slices, since a body's thread can be stopped only while it runs Python code.
        is_done = any(wait([future], SLICE).done for _ in range(math.ceil(seconds / SLICE)))
    finally:
        _hung.add(future)
        future.add_done_callback(_hung.discard)
    if not is_done:
        _patience = PATIENCE_AFTER_A_TIMEOUT
        raise TimeoutError(f"it has not answered in {seconds:.0f} s")
    return future.result()


def is_hanging() -> bool:
    return _patience < PATIENCE and bool(_hung)


def _free_thread() -> Calls:
    """Backends keep a client for each thread. A ThreadPoolExecutor would keep the program from exiting."""
    try:
        return _idle.pop()
    except IndexError:
        calls: Calls = SimpleQueue()
        background.start("storage", lambda: _serve(calls))
        return calls


def _serve(calls: Calls) -> None:
    while True:
        _answer(*calls.get())
        _idle.append(calls)


def _answer(action: Callable[[Storage], Any], future: Future[Any]) -> None:
    global _patience
    began = time.monotonic()
    try:
        if (alias := settings().payload_storage) is None:
            raise LookupError("this program has no PAYLOAD_STORAGE")
        value = action(storages[alias])
    except Exception as error:
        future.set_exception(error)
    else:
        _patience = min(max(PATIENCE, 2 * (time.monotonic() - began)), 12 * PATIENCE)
        future.set_result(value)


def _forget_threads() -> None:
    _idle.clear()
    _hung.clear()


os.register_at_fork(after_in_child=_forget_threads)
