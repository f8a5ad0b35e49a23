"""Makes a thread work for the attempt that started it, and a pool's job for the attempt that submitted it."""

import functools
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from orchestrator.patches import django_connections
from orchestrator.patches import threads as hooks
from orchestrator.patches.running_loop import hidden_loop
from orchestrator.runner.current import running
from orchestrator.runner.isolation import locals, subprocesses, upkeep

if TYPE_CHECKING:
    from orchestrator.runner.attempt import Attempt

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Shift:
    """A pool thread's run of jobs for one attempt."""

    attempt: "Attempt"
    context: Context
    is_busy: bool = False


connected: WeakKeyDictionary[BaseDatabaseWrapper, tuple[threading.Thread, "Attempt | None"]] = WeakKeyDictionary()
"""The connections that other threads have opened for themselves, and for whom."""
closes_set_up_connections = False
"""True in a host, where a thread from the set-up can only be working for some body."""
is_importing = ContextVar("is_importing", default=False)
_shifts: WeakKeyDictionary[threading.Thread, _Shift] = WeakKeyDictionary()
_lock = threading.RLock()


def install() -> None:
    hooks.install(_before_start, submit_job)
    connection_created.connect(_note_connection)
    os.register_at_fork(after_in_child=_forget_other_threads)


def submit_job(submit: hooks.Submit, job: Callable[[], Any]) -> Future[Any]:
    if (attempt := running.get()) is None:
        return submit(job)
    token = running.set(None)  # a thread that the pool starts for this job will serve other attempts too
    try:
        future = submit(functools.partial(_run_job, attempt, job))
    finally:
        running.reset(token)
    attempt.at_work[future] = False
    future.add_done_callback(attempt.at_work.pop)
    return future


def left_at_work(attempt: "Attempt") -> list[str]:
    """After a stop, the names of the threads that may still be doing the body's work."""
    return [
        getattr(each, "name", "a pool's job")
        for each, is_upkeep in list(attempt.at_work.items())
        if not is_upkeep or upkeep.runs_the_projects_code(each, _module_of(attempt))
    ]


def warn_of(attempt: "Attempt") -> None:
    if names := ", ".join(left_at_work(attempt)[:5]):
        message = "Task %s was stopped, but its process must be killed unless these threads end: %s."
        logger.warning(message, attempt.slot.title.decode(errors="ignore"), names)


def close_connections() -> None:
    """Those of the attempts that are over: now where that is safe, and otherwise before their next query."""
    with _lock:
        for wrapper, (thread, attempt) in list(connected.items()):
            if attempt is None or attempt.is_over:
                del connected[wrapper]
                shift = _shifts.get(thread)
                if thread is threading.current_thread() or (shift and not shift.is_busy):
                    _close(wrapper)
                else:
                    django_connections.close_before_next_query(wrapper)


def _before_start(thread: threading.Thread) -> None:
    if (attempt := running.get()) and not (thread.daemon and is_importing.get()):
        attempt.at_work[thread] = upkeep.is_started_as_upkeep(thread, _module_of(attempt))
        thread.run = functools.partial(_run_thread, attempt, thread.run)  # type: ignore[method-assign]


def _module_of(attempt: "Attempt") -> str:
    return getattr(attempt.definition.function, "__module__", "")


def _run_thread(attempt: "Attempt", run: Callable[[], None], *_: object) -> None:
    """Sentry wraps `run` too, and passes it the thread."""
    attempt.join()
    try:
        with attempt.executor.noting_subprocesses():
            run()
    finally:
        _drop_own_connections()
        subprocesses.forget_this_thread()
        attempt.at_work.pop(threading.current_thread(), None)
        vars(threading.current_thread()).pop("run", None)  # which refers back to the thread


def _run_job(attempt: "Attempt", job: Callable[[], Any]) -> Any:
    thread, thread_locals = threading.current_thread(), locals.of_this_thread()
    with _lock:
        shift = _shifts.get(thread)
        if shift is None or shift.attempt is not attempt:
            if shift:
                _drop_own_connections()
                thread_locals.take_out()
            shift = _shifts[thread] = _Shift(attempt, copy_context())
            shift.context.run(attempt.join)
        shift.is_busy = True
    try:
        with attempt.executor.noting_subprocesses():
            return shift.context.run(job)
    finally:
        with _lock:
            shift.is_busy = False
            if attempt.is_over:
                _drop_own_connections()


def _note_connection(connection: Any, **_: object) -> None:
    attempt, thread = running.get(), threading.current_thread()
    if attempt:
        attempt.note_connection(connection)
    is_lent = connection.allow_thread_sharing or thread is (attempt and attempt.executor.lends_in)
    if not is_lent and (attempt or (closes_set_up_connections and thread is not threading.main_thread())):
        with _lock:
            connected[connection] = thread, attempt


def _drop_own_connections() -> None:
    for wrapper in connections.all(initialized_only=True):
        if not wrapper.allow_thread_sharing:  # a shared one is its lender's to close
            _close(wrapper)
            del connections[wrapper.alias]


def _close(wrapper: BaseDatabaseWrapper) -> None:
    wrapper.inc_thread_sharing()
    with suppress(Error), hidden_loop():
        wrapper.close()
    wrapper.dec_thread_sharing()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    connected.clear()
