"""Operations on one task or process, and messages to a process."""

from collections.abc import Callable
from typing import Any

from django.http import JsonResponse
from pydantic_core import to_jsonable_python

from orchestrator.api.lookup import AnyHandle
from orchestrator.api.process_handle import ProcessHandle
from orchestrator.errors import InvalidState
from orchestrator.http import schemas, serving
from orchestrator.http.guard import Request, by, scrubbed
from orchestrator.http.reading import handle_for
from orchestrator.operations import actions, processes
from orchestrator.operations.record import Effect, NothingToDo


def view_for(action: str) -> Callable[..., Any]:
    def operate(request: Request, id: str, body: Any) -> Any:
        handle = handle_for(request, "operate", id)
        given = {name: getattr(body, name) for name in body.model_fields_set - {"reason"}}
        given = {name: value for name, value in given.items() if value is not None or action == "change"}
        options = actions.check(action, schemas.with_times_read(given))
        try:
            with serving.brief_transaction():
                effect = actions.apply_to_one(action, handle._model, handle._target, by(request, body.reason), options)
        except NothingToDo as repeat:
            effect = Effect(handle._id, False, str(repeat))
        return {
            "id": handle.id,
            "applied": effect.applied,
            "note": scrubbed(request.key, effect.note, handle.id),
        }

    operate.__annotations__["body"] = schemas.OPERATIONS.get(action, schemas.Operation)
    operate.__name__ = action.replace("-", "_")
    return operate


def update(request: Request, id: str, body: schemas.Update) -> Any:
    """The handler's reply. 202 means that none came in time, and the update may still apply."""
    process = _process(handle_for(request, "operate", id), "update")
    with serving.brief_transaction():
        message = processes.send_update(process._id, by(request, body.reason), body.name, body.payload, body.key)
    with serving.patience(body.timeout) as patience:
        try:
            reply = processes.await_answer(process._id, message, body.name, patience)
        except TimeoutError as error:
            return JsonResponse({"error": "NO_ANSWER_YET", "message": str(error)}, status=202)
    return {"result": to_jsonable_python(reply)}  # which masks secrets


def query(request: Request, id: str, body: schemas.Query) -> Any:
    """The handler's answer. It changes nothing."""
    process = _process(handle_for(request, "read", id), "query")
    return {"result": to_jsonable_python(process.query(body.name, body.payload))}


def _process(handle: AnyHandle, action: str) -> ProcessHandle[Any]:
    if not isinstance(handle, ProcessHandle):
        raise InvalidState(f"A task has no {action}.")
    return handle
