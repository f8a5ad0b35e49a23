"""Gives a host the state in which a service manager starts a program, and then the project's own set-up."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any

import psutil
from asgiref.sync import sync_to_async
from django.db import connections

from orchestrator import signals
from orchestrator.patches import current_process, signal_receivers
from orchestrator.patches.running_loop import set_running_loop
from orchestrator.runner.attempt import Host
from orchestrator.runner.isolation import baseline, locals, threads

logger = logging.getLogger(__name__)

TIME_FOR_A_RECEIVER = 60
Handlers = Mapping[signal.Signals, Callable[..., object]]
_WITH_HANDLERS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def run(
    host: Host, context: Context, loop: asyncio.AbstractEventLoop, handlers: Handlers, *, is_shared: bool
) -> baseline.Baseline:
    _start_like_a_service()
    host.lasting_subprocesses = psutil.Process().children()
    baseline.install_hooks()
    threads.closes_set_up_connections = True
    asyncio.set_event_loop(loop)
    _send_child_started(type(host), context, loop)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    _ignore_no_signal()
    locals.take_as_defaults()
    return baseline.Baseline(context, with_signals=not is_shared, with_caches=not is_shared)


def _start_like_a_service() -> None:
    current_process.restore()
    signal.set_wakeup_fd(-1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    if nothing:
        os.dup2(nothing, 0)
        os.close(nothing)
    os.set_inheritable(0, True)
    with suppress(AttributeError):  # so that a line survives a kill
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _send_child_started(sender: type, context: Context, loop: asyncio.AbstractEventLoop) -> None:
    """An `async def` runs on the bodies' loop, where the tasks that it makes live on."""
    plain, asynchronous = signal_receivers.sync_and_async(signals.child_started, sender)

    async def call(receiver: Callable[..., Any]) -> None:
        try:
            async with asyncio.timeout(TIME_FOR_A_RECEIVER):
                await receiver(signal=signals.child_started, sender=sender)
        finally:
            await sync_to_async(connections.close_all)()

    for receiver in plain:
        with _logging_errors_of(receiver):
            context.run(receiver, signal=signals.child_started, sender=sender)
    set_running_loop(None)
    connections.close_all()  # so that what a receiver did to a session does not hold for the first body alone
    for receiver in asynchronous:
        with _logging_errors_of(receiver):
            loop.run_until_complete(loop.create_task(call(receiver), context=context))


@contextmanager
def _logging_errors_of(receiver: object) -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("%s, a receiver of child_started, has raised.", getattr(receiver, "__qualname__", receiver))


def _ignore_no_signal() -> None:
    """A subprocess would ignore it too, whereas a handler goes back to the default."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python itself ignores these two
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL if number in (signal.SIGCHLD, signal.SIGTTOU) else lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    ours = {number: signal.getsignal(number) for number in _WITH_HANDLERS}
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
