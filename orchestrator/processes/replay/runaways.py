"""Ends process code that runs without end in a program that has no supervisor to kill it, such as a web server."""

import contextvars
import ctypes
import dis
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import compress, count, starmap
from operator import is_, methodcaller
from pathlib import Path
from types import FrameType
from typing import Any

from django.db import connections

from orchestrator.processes.replay import guard

TICK = 0.05
LOOKS = 100
"""How often to look for a moment at which the thread is in the project's own code, and so holds no library's lock."""
TIME_TO_CLEAN_UP = 0.25
TIME_TO_END = 1.0

_OURS = f"{Path(__file__).parents[2]}/"
_LIBRARIES = (_OURS, "<frozen", *(f"{sysconfig.get_path(each)}/" for each in ("stdlib", "purelib", "platlib")))
_TRUSTED_TO_END = {*sys.stdlib_module_names, "orchestrator", "django", "psycopg"}
_LOCKING = {"logging", "threading", "queue", "importlib", "_frozen_importlib", "concurrent", "contextlib"}
_JUMPS_BACK = {code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name and "NO_INTERRUPT" not in name}
_INSIDE_A_TRY = {"emit", "flush", "wait"}
_clean_up = threading.local()


class Interruption(BaseException):
    def __init__(self) -> None:
        """Python makes an asynchronous exception in the thread that gets it, so this traces the right thread."""
        if not is_interrupted():  # a signal that strikes inside the trace function removes it, but buys no more time
            _LoopBreaker(vars(_clean_up).setdefault("ends_at", _real_time() + TIME_TO_CLEAN_UP)).install()


Watch = Callable[[Callable[[], None], float, Callable[[], object]], None]
"""Runs code, and gives it up once a measure of its progress has stayed the same for so many seconds."""


def in_main_thread(code: Callable[[], None], seconds: float, progress: Callable[[], object]) -> None:
    """For a command, which owns SIGALRM. Only a signal ends a regular expression, which never lets go of the GIL."""
    tracer = sys.gettrace()
    try:
        with suppress(Interruption), guard.deadline(seconds, progress, Interruption):
            code()
    finally:
        if vars(_clean_up).pop("ends_at", None):
            sys.settrace(tracer)
            for frame in _stack():
                frame.f_trace, frame.f_trace_opcodes = None, False


def in_thread(code: Callable[[], None], seconds: float, progress: Callable[[], object]) -> None:
    """The caller gets control back even from a call that blocks, and nothing that stops the code can hit the caller.

    The code has the caller's context variables and database connections, and so is inside its transaction.
    """
    thread = _Thread(code)
    try:
        with ExitStack() as stack:
            for connection in thread.connections:
                connection.inc_thread_sharing()
                stack.callback(connection.dec_thread_sharing)
            thread.start()
            seen, idle = progress(), 0.0
            while idle < seconds and thread.is_alive():
                thread.join(TICK)
                idle = idle + TICK if seen == (seen := progress()) else 0  # a test may have frozen the clock
    finally:
        was_interrupted = thread.interrupt()
    if thread.error and not was_interrupted:
        raise thread.error


def is_interrupted() -> bool:
    return isinstance(sys.gettrace(), _LoopBreaker)


class _Thread(threading.Thread):
    def __init__(self, code: Callable[[], None]) -> None:
        super().__init__(name="orchestrator rehearsal", daemon=True)
        self.connections: list[Any] = list(connections.all())
        self.error: BaseException | None = None
        self._code = code
        self._callers_context = contextvars.copy_context()
        self._has_ended = False
        self._ending = threading.Lock()

    def run(self) -> None:
        with suppress(Interruption):
            try:
                for connection in self.connections:
                    connections[connection.alias] = connection
                self._callers_context.run(self._code)
            except BaseException as error:
                self.error = error
            with self._ending:  # from here on, its id may pass to another thread
                self._has_ended = True

    def interrupt(self) -> bool:
        """False if it has ended by itself."""
        if self._has_ended or self.ident is None:
            return False
        threading.Thread(target=self._raise_at_a_safe_place, name="orchestrator interrupter", daemon=True).start()
        self.join(TIME_TO_END)
        return True

    def _raise_at_a_safe_place(self) -> None:
        for looks in count():
            with self._ending:
                if self._has_ended:
                    return
                frame = sys._current_frames().get(self.ident or 0)
                is_safe = frame and (_is_the_projects(frame) or (looks > LOOKS and not _may_be_locking(frame)))
                if frame and is_safe and _raise_if_still_in(frame, self.ident or 0):
                    return
            self.join(0.001 if looks < 10 * LOOKS else TICK)


def _is_the_projects(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def _may_be_locking(frame: FrameType) -> bool:
    """An exception between taking a lock and the `try` after it would leave the lock held for good."""
    return _package_of(frame) in _LOCKING and frame.f_code.co_name not in _INSIDE_A_TRY


def _raise_if_still_in(frame: FrameType, thread: int) -> bool:
    """The check and the call are a chain of C functions, so the thread cannot move on between them."""
    is_there = map(is_, [frame], map(methodcaller("get", thread), iter(sys._current_frames, None)))
    arguments = ctypes.c_ulong(thread), ctypes.py_object(Interruption)
    return any(starmap(ctypes.pythonapi.PyThreadState_SetAsyncExc, compress([arguments], is_there)))


def _stack() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class _LoopBreaker:
    """A trace function under which each loop raises when it goes round.

    So code that swallows every exception ends too, and its `finally` and `with` blocks still run.
    """

    def __init__(self, begins_at: float) -> None:
        self.begins_at = begins_at

    def install(self) -> None:
        sys.settrace(self)
        for frame in _stack():
            self(frame)

    def __call__(self, frame: FrameType, *_: object) -> Any:
        if _package_of(frame) in _TRUSTED_TO_END:
            return None
        frame.f_trace = tracer = _FrameTracer(self)
        frame.f_trace_opcodes = True
        return tracer


class _FrameTracer:
    def __init__(self, breaker: _LoopBreaker) -> None:
        self._breaker = breaker
        self._has_raised = False

    def __call__(self, frame: FrameType, event: str, _: object) -> Any:
        # At the jump itself: the line that it leads to may lie outside the range that a `with` block protects.
        goes_round = event == "opcode" and frame.f_code.co_code[frame.f_lasti] in _JUMPS_BACK
        if not goes_round or _real_time() < self._breaker.begins_at:
            return self
        self._has_raised = True
        del self  # or the traceback would keep `__del__` from running
        raise Interruption

    def __del__(self) -> None:
        """When a trace function raises, Python stops tracing and then drops the function."""
        if self._has_raised:
            self._breaker.install()


def _real_time() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # which freezegun leaves alone
