"""Carries OpenTelemetry's context from `enqueue` to the body, if that library is installed."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

IS_INSTALLED = bool(find_spec("opentelemetry") and find_spec("opentelemetry.propagate"))
if IS_INSTALLED:
    from opentelemetry import context, propagate, trace


@contextmanager
def muted() -> Iterator[None]:
    """For a role's own polling, of which an instrumented Redis or psycopg would make a trace each time."""
    with ExitStack() as stack:
        if IS_INSTALLED:
            stack.enter_context(trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))))
        if instruments := sys.modules.get("opentelemetry.instrumentation.utils"):  # for samplers that ignore a parent
            stack.enter_context(getattr(instruments, "suppress_instrumentation", ExitStack)())
        yield


class Middleware:
    def is_on(self) -> bool:
        return IS_INSTALLED

    def capture(self) -> dict[str, str] | None:
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        return carrier or None

    @contextmanager
    def around(self, attempt: Any, captured: dict[str, str]) -> Iterator[None]:
        token = context.attach(propagate.extract(captured))
        try:
            tracer, attributes = trace.get_tracer("orchestrator"), {"orchestrator.task_id": attempt.task_id}
            with tracer.start_as_current_span(attempt.name, kind=trace.SpanKind.CONSUMER, attributes=attributes):
                yield
        finally:
            context.detach(token)
