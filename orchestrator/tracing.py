"""Carries OpenTelemetry's context from `enqueue` to the body, if that library is installed."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec

IS_INSTALLED = bool(find_spec("opentelemetry") and find_spec("opentelemetry.propagate"))
if IS_INSTALLED:
    from opentelemetry import context, propagate, trace


def current_trace() -> str | None:
    carrier: dict[str, str] = {}
    if IS_INSTALLED:
        propagate.inject(carrier)
    return json.dumps(carrier) if carrier else None


def continued(stored: str | None, span: str, task_id: str) -> AbstractContextManager[None]:
    return _continued(stored, span, task_id) if stored and IS_INSTALLED else nullcontext()


@contextmanager
def _continued(stored: str, span: str, task_id: str) -> Iterator[None]:
    token = context.attach(propagate.extract(json.loads(stored)))
    try:
        tracer, attributes = trace.get_tracer("orchestrator"), {"orchestrator.task_id": task_id}
        with tracer.start_as_current_span(span, kind=trace.SpanKind.CONSUMER, attributes=attributes):
            yield
    finally:
        context.detach(token)
