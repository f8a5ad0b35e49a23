"""Include this in a project's URLs, to serve /api/v1/ and /conductor/api/."""

import json
from typing import Any

from django.http import JsonResponse
from django.urls import include, path

from orchestrator.http import conductor, openapi, operating, reading, schemas, starting
from orchestrator.http.guard import Request, new_api, urls_of
from orchestrator.operations.actions import ACTIONS

api = new_api("orchestrator-api", title="Orchestrator", version="1")


def _route(method: str, route: str, view: Any, responses: dict[int, Any]) -> None:
    add = getattr(api, method)(route, response=responses | schemas.ERRORS, operation_id=view.__name__)
    add(view)
    if method == "get":
        api.api_operation(["HEAD"], route, response=responses, include_in_schema=False)(view)


def describe(request: Request) -> JsonResponse:
    document = api.get_openapi_schema(path_prefix=request.path.removesuffix("openapi.json"))
    return JsonResponse(openapi.with_inputs(json.loads(json.dumps(document)), starting.startable(request)))


api.api_operation(["GET", "HEAD"], "openapi.json", include_in_schema=False)(describe)
_route("post", "runs", starting.start, {200: schemas.Started, 201: schemas.Started})
_route("post", "runs/batch", starting.start_many, {201: schemas.StartedBatch})
_route("get", "runs", reading.find, {200: schemas.Page})
_route("get", "why", reading.why, {200: schemas.Why})
_route("get", "runs/{id}", reading.read, {200: schemas.Run})
_route("get", "runs/{id}/steps", reading.steps, {200: schemas.Steps})
_route("get", "runs/{id}/why", reading.why_one, {200: schemas.Why})
_route("post", "runs/{id}/update", operating.update, {200: schemas.Answer, 202: schemas.Error})
_route("post", "runs/{id}/query", operating.query, {200: schemas.Answer})
for _action in ACTIONS:
    _route("post", f"runs/{{id}}/{_action}", operating.view_for(_action), {200: schemas.Effect})

urlpatterns = [
    path("api/v1/", include(urls_of(api))),
    path(
        "conductor/api/",
        include(
            urls_of(
                conductor.api,
                open_to_all="token",
                on_too_large=conductor.fail_if_named,
                on_outage=conductor.note_refusal,
            )
        ),
    ),
]
