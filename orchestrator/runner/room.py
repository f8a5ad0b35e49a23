"""The clean room: what a body is given, and how it is all taken back."""

import asyncio
import ctypes
import decimal
import functools
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, TypeVar

from django.core.cache import caches
from django.db.backends.signals import connection_created

from orchestrator import logs
from orchestrator.runner import sessions, thread_locals, threads
from orchestrator.runner.ambient import Ambient
from orchestrator.runner.loop import body_loop
from orchestrator.store import database

T = TypeVar("T")

_flush_c_streams = functools.partial(ctypes.CDLL(None).fflush, None)
present: ContextVar["Room | None"] = ContextVar("room", default=None)
_is_importing = ContextVar("is_importing", default=False)


class Defaults:
    """How every room starts. With `owns_program`, as in a worker's child, signals and chance are the body's too."""

    def __init__(self, *, owns_program: bool, is_shared: bool = False) -> None:
        install(owns_program=owns_program)
        self.owns_program = owns_program
        self.ambient = Ambient(with_signals=owns_program and not is_shared)
        self.decimals = decimal.getcontext().copy()
        self.context = copy_context() if owns_program else Context()
        # Django keeps them by context, so each body would connect anew. Not all can serve two threads at once.
        for alias in () if is_shared else caches:
            with suppress(Exception):
                self.context.run(caches.__setitem__, alias, caches[alias])

    @contextmanager
    def keeping_changes(self, module: ModuleType) -> Iterator[None]:
        """For an import, which will not run again for the next body."""
        token, known = _is_importing.set(True), len(thread_locals.find_all())
        variables, has_own_decimals = copy_context(), repr(decimal.getcontext()) != repr(self.decimals)
        try:
            with self.ambient.keeping_changes():
                yield
        finally:
            _is_importing.reset(token)
        thread_locals.note_import(module, known)
        if not has_own_decimals:
            self.decimals = decimal.getcontext().copy()
        for variable, value in copy_context().items():
            if variable not in variables and variable not in self.context:
                self.context.run(variable.set, value)


class Room:
    """One attempt's. `join` runs in each thread that comes to work for it."""

    def __init__(self, defaults: Defaults, join: Callable[[], None], on_connection: Callable[[Any], None]) -> None:
        self.left_transaction_open = False
        self.spoiled_by: str | None = None
        """Why this program should run no further body."""
        self.defaults = defaults
        self._join = join
        self._on_connection = on_connection
        self._context = defaults.context.copy()
        self._context.run(decimal.setcontext, defaults.decimals.copy())
        self._loans: list[sessions.Loan] = []

    def run(self, work: Callable[[], T]) -> T:
        """Each call has the same context variables, and all else afresh."""
        crew, values = threads.Crew(self._take_in), thread_locals.snapshot()
        self._has_outer_loop = bool(database.running_loop())
        self._loans = sessions.lend_all(self._on_connection)
        self.defaults.ambient.lend()
        if self.defaults.owns_program:
            asyncio.set_event_loop(body_loop().loop)
        try:
            self._context.run(crew.join)
            return self._context.run(work)
        finally:
            self._restore_program()
            crew.dismiss()
            thread_locals.restore(values)
            self._end_loans()

    def close(self) -> None:
        """Its context refers back to it, which would leave each attempt to the garbage collector."""
        del self._context

    def leave_loop(self) -> None:
        if not self._has_outer_loop and forget_running_loop():
            self.spoiled_by = "a body left an event loop running"

    def note_connection(self, wrapper: Any) -> None:
        if not any(wrapper is loan.wrapper for loan in self._loans):
            threads.note_connection(wrapper)
        self._on_connection(wrapper)

    def _take_in(self) -> None:
        present.set(self)
        self._join()

    def _restore_program(self) -> None:
        self.leave_loop()
        try:
            if self.defaults.owns_program:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                random.seed(int.from_bytes(os.urandom(16)))
            self.defaults.ambient.restore()
            with suppress(OSError):  # such as a full disk, which another child would meet too
                sys.stdout.flush()
                sys.stderr.flush()
            _flush_c_streams()
        except Exception as error:
            self.spoiled_by = f"what a body changed cannot be undone ({error})"

    def _end_loans(self) -> None:
        for loan in self._loans:
            loan.end()
            self.left_transaction_open |= loan.was_left_open


def forget_running_loop() -> bool:
    """True if this thread had one, as Playwright leaves it. Django would refuse the engine's queries meanwhile."""
    if not database.running_loop():
        return False
    asyncio._set_running_loop(None)  # asyncio has no other way
    return True


@functools.cache
def install(*, owns_program: bool) -> None:
    execute = SourceFileLoader.exec_module

    def execute_for_all_bodies(loader: SourceFileLoader, module: ModuleType) -> None:
        room = present.get()
        if room is None or _is_importing.get():
            return execute(loader, module)
        with room.defaults.keeping_changes(module):
            return execute(loader, module)

    def note_connection(connection: Any, **_: object) -> None:
        if room := present.get():
            room.note_connection(connection)
        elif owns_program and threading.current_thread() is not threading.main_thread():
            threads.note_connection(connection)  # a thread of the child's set-up, which bodies may give work to

    SourceFileLoader.exec_module = execute_for_all_bodies  # type: ignore[method-assign,assignment]
    threads.install()
    logs.let_records_be_kept()
    connection_created.connect(note_connection, weak=False)
    os.register_at_fork(after_in_child=_leave_to_the_parent)


def _leave_to_the_parent() -> None:
    if present.get():
        sessions.forget_all()
        asyncio.set_event_loop(body_loop().loop)
