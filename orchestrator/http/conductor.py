"""Conductor's worker protocol, as its Python and JavaScript clients speak it."""

import math
import re
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from django.http import HttpResponse, JsonResponse
from pydantic import BaseModel, Field, model_validator

from orchestrator.definitions import payloads, registry
from orchestrator.definitions.definition import FENCE
from orchestrator.definitions.limits import LONGEST_DURATION, NAME_LENGTH, check_stored_name, storable
from orchestrator.definitions.options import check_queue
from orchestrator.definitions.payloads import TooLarge
from orchestrator.engine import news
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import BATCH, Job
from orchestrator.errors import NotFound
from orchestrator.http import serving
from orchestrator.http.guard import ID, Request, Unauthorized, key_with, new_api, require, require_key_in_use
from orchestrator.operations import api_keys
from orchestrator.scheduler import remote_timeouts
from orchestrator.worker.hosts import remote

LONGEST_POLL = 60.0
STOP_HEADER = "X-Orchestrator-Stop"
TASK_ID = re.compile(rf"(?P<task>{ID.pattern})\.(?P<fence>[0-9]{{1,18}})")

api = new_api("orchestrator-conductor")


class Login(BaseModel):
    keyId: str
    keySecret: str


class Result(BaseModel):
    taskId: str
    status: Literal["COMPLETED", "FAILED", "FAILED_WITH_TERMINAL_ERROR", "IN_PROGRESS"]
    outputData: Any = None
    reasonForIncompletion: Any = None
    callbackAfterSeconds: float | None = Field(default=None, le=LONGEST_DURATION, allow_inf_nan=False)
    extendLease: bool | None = None
    logs: list[Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _heartbeats_say_nothing_else(cls, given: Any) -> Any:
        """The Java client's heartbeat can have any status."""
        if isinstance(given, dict) and given.get("extendLease") is True:
            return {name: given[name] for name in given.keys() & {"taskId", "extendLease", "logs"}} | {
                "status": "IN_PROGRESS"
            }
        return given


@api.post("token")
def token(request: Request, body: Login) -> HttpResponse:
    key = key_with(token := api_keys.token_of(body.keySecret))
    if not key or str(key.id) != body.keyId.strip().lower():
        raise Unauthorized("No key in use has that id and secret.")
    return JsonResponse({"token": token})


@api.get("tasks/poll/batch/{path:name}")
def poll_batch(
    request: Request, name: str, workerid: str = "", domain: str = "", count: int = 1, timeout: float = 100
) -> HttpResponse:
    return JsonResponse(_poll(request, name, workerid, domain, count, timeout / 1000), safe=False)


@api.get("tasks/poll/{path:name}")
def poll_one(request: Request, name: str, workerid: str = "", domain: str = "") -> HttpResponse:
    tasks = _poll(request, name, workerid, domain, 1, 0)
    return JsonResponse(tasks[0]) if tasks else HttpResponse(status=204)


@api.api_operation(["HEAD"], "tasks/poll/batch/{path:name}")
def look_at_batch(request: Request, name: str) -> HttpResponse:
    """A HEAD could not carry a task, so it answers as a poll that finds none."""
    return poll_batch(request, name, count=0)


@api.api_operation(["HEAD"], "tasks/poll/{path:name}")
def look_at_one(request: Request, name: str) -> HttpResponse:
    _poll(request, name, "", "", count=0, seconds=0)
    return HttpResponse(status=204)


@api.post("tasks")
def report(request: Request, body: Result) -> HttpResponse:
    return HttpResponse(body.taskId, "text/plain", headers=_report(request, body))


@api.post("tasks/update-v2")
def report_and_poll(request: Request, body: Result) -> HttpResponse:
    """It may answer with the next task, but a client that is stopping would drop that."""
    return HttpResponse(status=204, headers=_report(request, body))


def _poll(request: Request, name: str, worker: str, domain: str, count: int, seconds: float) -> list[dict[str, Any]]:
    """A name that is no remote task's gets nothing, as from Conductor. `health` shows it."""
    require(request, "work", check_stored_name("The task's name", name))
    definition = registry.known(name)
    own_queue = definition.with_defaults().queue if definition else "default"
    poller = remote.Poller(
        storable(worker, NAME_LENGTH) or f"key {request.key.name}",
        name,
        [check_queue("`domain`", domain)] if domain else list(dict.fromkeys([own_queue, "default"])),
        [each for each in (definition.names if definition else [name]) if request.key.covers(each)],
    )

    def is_allowed() -> bool:
        with suppress(Unauthorized):
            require_key_in_use(request)
            return True
        return False

    if count < 1:
        return []
    with serving.patience(min(seconds, LONGEST_POLL)) as patience:
        jobs = remote.poll(poller, min(count, BATCH), patience, partial(serving.is_connected, request), is_allowed)
    with remote.handing_over(jobs):
        return [_as_conductors(job, poller, output) for job, output in remote.with_kept_outputs(jobs)]


def _as_conductors(job: Job, poller: remote.Poller, output: Any) -> dict[str, Any]:
    definition = registry.known(job.name)
    input = definition.signature.for_other_languages(job.arguments) if definition else payloads.revealed(job.arguments)
    return {
        "taskId": f"{job.task}.{job.fence}",
        "workflowInstanceId": job.task,
        "taskDefName": poller.name,
        "taskType": poller.name,
        "referenceTaskName": poller.name,
        "status": "IN_PROGRESS",
        "workerId": poller.worker,
        "inputData": {**input, FENCE: job.fence},
        "outputData": output,
        "responseTimeoutSeconds": _response_timeout(job),
        "retryCount": job.failures,
        "pollCount": job.number,
    }


def _response_timeout(job: Job) -> int:
    """Clients beat after 80% of this, and not at all for less than 2. It leaves them time to repeat a report."""
    if not (silence := job.heartbeat_timeout):
        return math.ceil(job.timeout or 0)
    return max(2, int(min(silence, (silence - remote_timeouts.TIME_TO_REPEAT) / 0.8)))


def note_refusal(request: Request) -> None:
    if request.method == "POST":
        remote_timeouts.note_refused_report()


def _report(request: Request, body: Result) -> dict[str, str]:
    """Returns the reply's headers."""
    require(request, "work")
    parts = TASK_ID.fullmatch(body.taskId)
    attempt = parts and remote.look_up(parts["task"], int(parts["fence"]))
    if not (attempt and request.key.covers(attempt.name)):
        raise NotFound("No remote task within this key's names has that taskId.")
    lines = [str(each.get("log") or "" if isinstance(each, dict) else each) for each in body.logs or ()]
    if body.extendLease:
        remote.beat(attempt, lines)
        return {STOP_HEADER: "true"} if attempt.must_stop else {}
    remote.finish(attempt, _ending(body, attempt), lines)
    return {}


def fail_if_named(request: Request, error: TooLarge) -> None:
    """A result that is too large to read fails its task, if its beginning says which that is."""
    with news.while_waiting.get()():
        beginning = getattr(request, "beginning", None) or request.read(1024)
    if task_id := re.search(rb'"taskId"\s*:\s*"([0-9a-f.-]+)"', beginning):
        reason = f"Its result was refused. {error}"
        _report(
            request,
            Result(taskId=task_id[1].decode(), status="FAILED_WITH_TERMINAL_ERROR", reasonForIncompletion=reason),
        )


def _ending(body: Result, attempt: remote.Report) -> Ending:
    if body.status == "COMPLETED":
        return remote.completed(attempt.name, {} if body.outputData is None else body.outputData)
    if body.status == "IN_PROGRESS":
        return remote.in_progress(attempt, body.outputData, max(body.callbackAfterSeconds or 0, 0))
    return remote.failed(str(body.reasonForIncompletion or ""), is_permanent=body.status != "FAILED")
