"""Starting work by its name."""

import difflib
from contextlib import nullcontext
from typing import Any

from django.http import JsonResponse
from django.utils.encoding import escape_uri_path

from orchestrator.definitions import registry
from orchestrator.definitions.definition import Call, Definition
from orchestrator.definitions.limits import check_stored_name, shown
from orchestrator.definitions.options import Options
from orchestrator.engine.endings import describe
from orchestrator.errors import NotFound
from orchestrator.http import schemas, serving
from orchestrator.http.guard import Request, by, require
from orchestrator.operations import starting
from orchestrator.runner import middleware


def start(request: Request, body: schemas.Start) -> JsonResponse:
    """Start a task or a process."""
    (run,) = _start(request, [_call(request, body, {})], body.reason)
    return JsonResponse(run) if run["is_repeat"] else JsonResponse(run, status=201, headers=_location(request, run))


def start_many(request: Request, body: schemas.Batch) -> JsonResponse:
    """Start all of these, or none. Tasks join the line in this order."""
    require(request, "start")
    calls: list[Call] = []
    known: dict[str, Options] = {}
    for index, each in enumerate(body.runs):
        try:
            calls.append(_call(request, each, known))
        except (NotFound, TypeError, ValueError) as error:
            error.args = (f"Item {index}: {error}",)
            raise
    reasons = "; ".join(dict.fromkeys(each.reason for each in body.runs if each.reason))
    runs = _start(request, calls, reasons)
    return JsonResponse({"runs": runs}, status=201, headers=_location(request, runs[0]) if runs else None)


def _location(request: Request, run: dict[str, Any]) -> dict[str, str]:
    """Under whatever prefix the project has included the API."""
    return {"Location": f"{escape_uri_path(request.path.removesuffix('/batch'))}/{run['id']}"}


def _start(request: Request, calls: list[Call], reason: str) -> list[dict[str, Any]]:
    may_wait = any(call.key is not None for call in calls)  # for an open transaction that has the same key
    with serving.brief_transaction() if may_wait else nullcontext():
        started = starting.start(calls, middleware.capture(), by(request, reason))
    return [
        {"id": id, "name": call.definition.name, "kind": model._meta.model_name, "is_repeat": is_repeat}
        for call, (id, model, is_repeat) in zip(calls, started, strict=True)
    ]


def _call(request: Request, body: schemas.Start, known: dict[str, Options]) -> Call:
    """Calls that share one Options object are stored with less."""
    definition = _definition(request, check_stored_name("`name`", body.name).strip())
    try:
        if (spelled := repr((definition.name, body.options))) not in known:
            known[spelled] = definition.options.plus(schemas.with_times_read(body.options or {}), definition.OPTIONS)
        return definition.call(known[spelled], (), body.input or {})
    except (TypeError, ValueError):
        raise
    except (ArithmeticError, AttributeError, LookupError) as error:  # from a callable that computes a name
        raise ValueError(f"The input does not fit the options of {definition.name}: {describe(error)}") from error


def _definition(request: Request, name: str) -> Definition:
    require(request, "start", name)
    try:
        definition = registry.named(name)
    except NotFound:
        close = difflib.get_close_matches(name, [each.name for each in startable(request)], 3)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise NotFound(f"Nothing is named {shown(name)}.{hint}") from None
    require(request, "start", definition.name)
    return definition


def startable(request: Request) -> list[Definition]:
    return sorted((each for each in registry.everything() if request.key.covers(each.name)), key=lambda each: each.name)
