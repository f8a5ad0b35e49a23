"""What every attempt of a program starts from, and the hooks that tie a body's doings to its attempt."""

import decimal
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context

from django.core.cache import caches

from orchestrator.patches import imports
from orchestrator.runner import logbook
from orchestrator.runner.current import running
from orchestrator.runner.isolation import locals, threads
from orchestrator.runner.isolation.process_state import ProcessState


class Baseline:
    """The state after the program's set-up. `context` has its context variables."""

    def __init__(self, context: Context, *, with_signals: bool, with_caches: bool) -> None:
        install_hooks()
        self.process_state = ProcessState(with_signals=with_signals)
        self.context = context
        self._decimals = context.run(decimal.getcontext).copy()
        self._with_caches = with_caches
        context.run(self._settle_caches)

    def new_context(self) -> Context:
        context = self.context.copy()
        context.run(decimal.setcontext, self._decimals.copy())
        return context

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        variables, has_own_decimals = copy_context(), repr(decimal.getcontext()) != repr(self._decimals)
        with self.process_state.keeping_changes():
            yield
        if not has_own_decimals:
            self._decimals = decimal.getcontext().copy()
        context = self.context.copy()
        for variable, value in copy_context().items():
            if variable not in variables and variable not in context:
                context.run(variable.set, value)
        context.run(self._settle_caches)
        self.context = context

    def _settle_caches(self) -> None:
        """Django keeps them by context, so each body would connect anew. But not all can serve two threads at once."""
        for alias in caches:
            with suppress(Exception):
                caches.__setitem__(alias, caches[alias]) if self._with_caches else caches.__delitem__(alias)


@functools.cache
def install_hooks() -> None:
    """Outside an attempt they do nothing."""
    imports.install(_as_set_up)
    threads.install()
    logbook.install()


@contextmanager
def _as_set_up() -> Iterator[None]:
    """An import will not run again for the next body, so what it changes or starts belongs to the program."""
    attempt = running.get()
    if attempt is None or attempt.is_over or threads.is_importing.get():
        yield
        return
    thread_locals, token = locals.of_this_thread(), threads.is_importing.set(True)
    thread_locals.catch_up(as_they_are=False)
    try:
        with attempt.host.baseline.keeping_changes():
            yield
    finally:
        threads.is_importing.reset(token)
        thread_locals.catch_up(as_they_are=True)
