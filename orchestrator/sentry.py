"""Gives each attempt and decision a Sentry scope of its own, and reports failures, if the project uses Sentry."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

_attempts_scopes: ContextVar[tuple[Any, Any] | None] = ContextVar("attempts_scopes", default=None)


def _sdk() -> Any:
    sdk: Any = sys.modules.get("sentry_sdk")
    return sdk if sdk and hasattr(sdk, "isolation_scope") and sdk.is_initialized() else None


class Middleware:
    def is_on(self) -> bool:
        return bool(_sdk())

    def capture(self) -> dict[str, str] | None:
        """Only from inside a span: otherwise all that a program ever enqueued would be one trace."""
        sdk = _sdk()
        if sdk.get_current_span() is None:
            return None
        headers = {"sentry-trace": sdk.get_traceparent(), "baggage": sdk.get_baggage()}
        return {name: value for name, value in headers.items() if value}

    @contextmanager
    def around(self, attempt: Any, captured: dict[str, str] | None) -> Iterator[None]:
        sdk = _sdk()
        with _new_scope(sdk, attempt.name, {"task_id": attempt.task_id, "attempt": attempt.number}, captured):
            _attempts_scopes.set((sdk.get_isolation_scope(), sdk.get_current_scope()))
            yield


def scope(name: str, **tags: object) -> AbstractContextManager[None]:
    """In an attempt's context, the scope as its body left it. Otherwise a new one."""
    if not (sdk := _sdk()):
        return nullcontext()
    scopes = _attempts_scopes.get()
    return _resumed(sdk, *scopes) if scopes else _new_scope(sdk, name, tags, None)


def report(exception: BaseException | None, message: str, fingerprint: list[str]) -> None:
    """The fingerprint groups the events that have no exception."""
    if (sdk := _sdk()) and exception is not None:
        sdk.capture_exception(exception)
    elif sdk:
        sdk.capture_message(message, "error", fingerprint=fingerprint)


@contextmanager
def no_events() -> Iterator[None]:
    """For logging what `report` covers, which the SDK's logging integration would send again."""
    with _sdk().new_scope() if _sdk() else nullcontext() as quiet:
        if quiet:
            quiet.add_event_processor(lambda *_: None)
        yield


@contextmanager
def _new_scope(sdk: Any, name: str, tags: dict[str, object], headers: dict[str, str] | None) -> Iterator[None]:
    with sdk.isolation_scope() as isolated:
        for each in (isolated, sdk.get_current_scope()):
            each.clear_breadcrumbs()
            each.set_new_propagation_context()
            each.set_transaction_name(name, "task")
        if headers:
            sdk.continue_trace(headers)
        isolated.set_tags({f"orchestrator.{tag}": str(value) for tag, value in {"name": name, **tags}.items()})
        yield


@contextmanager
def _resumed(sdk: Any, isolated: Any, current: Any) -> Iterator[None]:
    with sdk.scope.use_isolation_scope(isolated), sdk.scope.use_scope(current):
        yield
