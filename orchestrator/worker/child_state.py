"""Gives a pool child the state in which a service manager starts a program, and undoes billiard's."""

import gc
import multiprocessing.pool
import multiprocessing.process
import os
import signal
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from django.db import connections

from orchestrator import signals
from orchestrator.runner import room, thread_locals

_main_process = multiprocessing.current_process()
_AT_START = (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_inherited_pools: list[Any] = []


def prepare_for_forks() -> None:
    kinds = ProcessPoolExecutor, ThreadPoolExecutor, multiprocessing.pool.Pool
    _inherited_pools[:] = (each for each in gc.get_objects() if issubclass(type(each), kinds))
    thread_locals.find_all()
    gc.freeze()  # so that the children neither scan nor copy what is loaded by now


def set_up(sender: type) -> None:
    _start_like_a_service()
    room.install(owns_program=True)
    signals.child_started.send_robust(sender)
    room.forget_running_loop()
    connections.close_all()  # so that what a receiver did to a session does not hold for the first body alone


def _start_like_a_service() -> None:
    for pool in _inherited_pools:
        _make_own(pool)
    # billiard puts a daemon of its own there, which may have no children and whose key cannot be passed to one.
    multiprocessing.process._current_process = _main_process  # type: ignore[attr-defined]
    nothing = os.open(os.devnull, os.O_RDONLY)
    if nothing:
        os.dup2(nothing, 0)
        os.close(nothing)
    os.set_inheritable(0, True)
    with suppress(AttributeError):  # so that a line survives a kill
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def ignore_no_signal() -> None:
    """A subprocess would ignore it too, whereas a handler goes back to the default."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python itself ignores these two
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL if number in (signal.SIGCHLD, signal.SIGTTOU) else _do_nothing)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    ours = {number: signal.getsignal(number) for number in (signal.SIGINT, *_AT_START)}
    masks: dict[int, Iterable[int]] = {}

    def hold_back() -> None:
        """Python drops a signal that reaches a new fork's inherited handler, and a Pool would wait for ever."""
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, ours)

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident()))

    def in_a_fork() -> None:
        for number, handler in ours.items():
            if signal.getsignal(number) == handler:
                signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        let_through()

    os.register_at_fork(before=hold_back, after_in_parent=let_through, after_in_child=in_a_fork)


def _make_own(pool: Any) -> None:
    """A pool that a module made has lost its threads in the fork, and shares its pipes with every other child."""
    if isinstance(pool, ProcessPoolExecutor):
        old: Any = pool
        ProcessPoolExecutor.__init__(pool, old._max_workers, old._mp_context, old._initializer, old._initargs)
    elif isinstance(pool, ThreadPoolExecutor):
        new = ThreadPoolExecutor()
        vars(pool).update({name: vars(new)[name] for name in ("_threads", "_work_queue", "_idle_semaphore")})
    else:
        pool._check_running = _refuse_pool


def _refuse_pool() -> None:
    raise RuntimeError("This Pool was made before the worker forked, so it cannot run here. Make it inside the body.")


def _do_nothing(*_: object) -> None:
    pass
