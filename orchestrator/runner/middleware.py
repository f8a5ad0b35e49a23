"""Carries a tenant, a language or a trace from `enqueue` to the body."""

import json
import logging
import sys
import traceback
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from orchestrator import sentry, tracing
from orchestrator.conf import settings
from orchestrator.definitions import payloads
from orchestrator.runner.current import Current

logger = logging.getLogger(__name__)

MOST_CAPTURED = 64 * 1024
Chain = Mapping[str, Any]
"""By the name under which its value is stored, each middleware, outermost first."""

_BUILT_IN: Chain = {"sentry": sentry.Middleware(), "tracing": tracing.Middleware()}
_reported_unknown: set[str] = set()


def built_in() -> Chain:
    return {name: each for name, each in _BUILT_IN.items() if each.is_on()}


def built_in_for(values: Mapping[str, Any]) -> Chain:
    """Without a trace to continue, tracing has nothing to do."""
    if not (values or "sentry_sdk" in sys.modules):
        return {}
    return {name: each for name, each in built_in().items() if name != "tracing" or name in values}


def configured() -> Chain:
    return _load(settings().middleware)


def capture(*, with_traces: bool = True) -> str | None:
    """What is stored with the work."""
    captured = {}
    for name, each in (*(built_in().items() if with_traces else ()), *configured().items()):
        if hasattr(each, "capture") and (value := each.capture()) is not None:
            if len(payloads.dump(f"What {name} captured", value).encode()) > MOST_CAPTURED:
                raise ValueError(f"What {name} captured is over the limit of 64 kB. Capture an id.")
            captured[name] = value
    return payloads.join("What the middleware captured", captured) if captured else None


def load(captured: str) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(captured)
    for name in values.keys() - configured().keys() - _BUILT_IN.keys() - _reported_unknown:
        _reported_unknown.add(name)
        logger.warning("Work has a value from the middleware %s, which is not in MIDDLEWARE here.", name)
    return values


class MiddlewareStack:
    """A chain's context managers around one body. They may replace its exception, but cannot swallow it."""

    def __init__(self, chain: Chain, attempt: Current, values: Mapping[str, Any]) -> None:
        self._arguments = [(each, attempt, values.get(name)) for name, each in chain.items() if hasattr(each, "around")]
        self._entered: list[AbstractContextManager[object]] = []

    def enter(self) -> BaseException | None:
        """Gives the exception that keeps the body from running, if any. `exit` must follow either way."""
        try:
            for each, *arguments in self._arguments:
                (manager := each.around(*arguments)).__enter__()
                self._entered.append(manager)
        except BaseException as exception:
            return exception
        return None

    def exit(self, error: BaseException | None) -> BaseException | None:
        while self._entered:
            trace = None if error is None else error.__traceback__
            try:
                _exit(self._entered.pop(), error)
            except BaseException as other:
                if other is not error and not _is_refusal_of(error, other):
                    error, trace = other, other.__traceback__
            if error is not None:
                BaseException.with_traceback(error, trace)
        return error


def _exit(manager: AbstractContextManager[object], error: BaseException | None) -> None:
    if error is None:
        manager.__exit__(None, None, None)
        return
    trace = error.__traceback__
    try:
        raise error
    except BaseException:  # so that `sys.exc_info()` has it, as in a `with` statement
        manager.__exit__(type(error), error, trace)


def _is_refusal_of(error: BaseException | None, other: BaseException) -> bool:
    """`contextlib` assigns to the exception's traceback, which a frozen dataclass refuses."""
    setter = getattr(type(error).__setattr__, "__code__", None)
    return any(frame.f_code is setter for frame, _ in traceback.walk_tb(other.__traceback__))


@cache
def _load(paths: tuple[str, ...]) -> Chain:
    chain = {}
    for path in paths:
        try:
            each = import_string(path)()
        except (ImportError, TypeError) as error:
            raise ImproperlyConfigured(f"{path} in ORCHESTRATOR['MIDDLEWARE'] cannot be loaded: {error}") from error
        if not (hasattr(each, "capture") or hasattr(each, "around")):
            raise ImproperlyConfigured(f"{path} in ORCHESTRATOR['MIDDLEWARE'] has neither `capture` nor `around`.")
        name = getattr(each, "stored_as", path)
        if name in chain or name in _BUILT_IN:
            raise ImproperlyConfigured(f"Two middleware are stored as {name!r}. Remove one, or change its `stored_as`.")
        chain[name] = each
    return chain
