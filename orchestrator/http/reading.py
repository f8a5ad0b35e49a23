"""Reading work, as far as a key may know of it."""

from contextlib import suppress
from typing import Annotated, Any
from uuid import UUID

from django.db.models import Q, QuerySet
from ninja import Query
from pydantic import BaseModel, Field

from orchestrator.api import lookup
from orchestrator.api.lookup import AnyHandle
from orchestrator.api.process_handle import ProcessHandle, StepPlace
from orchestrator.definitions import payloads, registry, typed
from orchestrator.definitions.limits import shown
from orchestrator.diagnosis.why import Root, explain
from orchestrator.errors import InvalidState, NotFound
from orchestrator.http import schemas, serving
from orchestrator.http.guard import Request, require, require_key_in_use, scrubbed
from orchestrator.models import ApiKey, Process, State, Task, Work
from orchestrator.operations.selection import Selection
from orchestrator.store import sealing

LISTED = "name", "state", "labels", "key", "created_at", "started_at", "finished_at"
HIDDEN = {"kind": "hidden", "text": "is outside this key's names", "remedy": "Ask an operator."}


class Filter(BaseModel):
    name: str | None = None
    kind: schemas.Kind | None = None
    state: list[str] = Field([], description="Such as failed,stalled.")
    label: list[str] = Field([], description="Such as tenant=42.")
    resource: str | None = None
    key: str | None = None
    error: str | None = None
    cause: int | None = Field(None, ge=0, le=2**62)
    at_step: str | None = None
    changed: str | None = None
    unchanged: str | None = None
    before: str | None = Field(None, description="A moment, or that long ago.")


class PagedFilter(Filter):
    limit: int = Field(50, ge=1, le=schemas.MOST_LISTED)
    after: UUID | None = Field(None, description="The last page's `next`.")


class StepPage(BaseModel):
    limit: int | None = Field(None, ge=1, le=schemas.MOST_LISTED)
    after: str | None = Field(None, pattern=r"^[0-9]{1,9}(\.[0-9]{1,9}){2}$", description="The last page's `next`.")


def handle_for(request: Request, ability: str, id: str) -> AnyHandle:
    """Work outside the key's names is just like work that does not exist."""
    require(request, ability)
    try:
        handle = lookup.get(id)
        if not request.key.is_restricted or request.key.covers(handle.name):
            return handle
    except NotFound:
        if not request.key.is_restricted:
            raise
    raise NotFound("Nothing within this key's names has that id.")


def read(request: Request, id: str, wait: Annotated[str, Query(description="Seconds, at most 300.")] = "0") -> Any:
    """One task or process. With `wait`, the reply comes when it has ended or that time is up."""
    seconds = min(schemas.with_times_read({"wait": wait})["wait"], schemas.LONGEST_WAIT)
    handle, key = handle_for(request, "read", id), request.key
    with serving.patience(seconds) as patience:
        if patience and not handle._finished():
            with suppress(TimeoutError):  # from the inline engine
                handle._wait(patience)
            require_key_in_use(request)
    work = handle._model.objects.filter(id=handle._id).first() or handle._read()
    blockers = [] if work.is_final else handle.blocked_by
    known = _known(key, [work.parent_id, *(each.id for each in blockers)])
    has_error, progress = work.state in (State.FAILED, State.STALLED), handle.progress
    return {
        **_summary(key, work),
        "input": payloads.load(sealing.unseal(work.arguments)),
        "result": payloads.load(sealing.unseal(work.result or "null")) if work.state == State.COMPLETED else None,
        "error_type": work.error_type if has_error else None,
        "error_reason": work.error_reason if has_error else None,
        "progress": progress and progress._replace(message=scrubbed(key, progress.message, handle.id))._asdict(),
        "attempts": work.attempts if isinstance(work, Task) else int(work.started_at is not None),
        "waiting_for": None if work.is_final else handle.waiting_for,
        "blocked_by": [each._replace(id=each.id if each.id in known else None)._asdict() for each in blockers],  # type: ignore[arg-type]
        "context": handle.context.get(),
        "parent": str(work.parent_id) if str(work.parent_id) in known else None,
    }


def steps(request: Request, id: str, page: Query[StepPage]) -> Any:
    """A process's steps, in the order in which it reached them. Over 10,000 come only in pages."""
    if not isinstance(handle := handle_for(request, "read", id), ProcessHandle):
        raise InvalidState("A task has no steps.")
    matching = StepPlace(*map(int, page.after.split("."))).later_steps() if page.after else Q()
    if request.key.is_restricted:
        matching &= Q(task=None) | Q(task__regex=request.key.names_regex)
    limit = page.limit or (schemas.MOST_LISTED if page.after else schemas.MOST_STEPS_UNPAGED)
    found = list(handle._listed_steps(matching, limit + 1).items())
    if len(found) > limit and not (page.limit or page.after):  # such a caller may not look at `next`
        raise ValueError(f"It has over {limit:,} steps. Send `limit`, and then each reply's `next` as `after`.")
    return {
        "items": [step._asdict() for _, step in found[:limit]],
        "next": ".".join(map(str, found[limit - 1][0])) if len(found) > limit else None,
    }


def find(request: Request, filter: Query[PagedFilter]) -> Any:
    """The tasks and processes that match all that is given, newest first."""
    older = {"id__lt": filter.after} if filter.after else {}
    found = [
        work
        for rows in _matching(request, filter)
        for work in rows.filter(**older).only(*LISTED, "error").order_by("-id")[: filter.limit + 1]
    ]
    page = sorted(found, key=lambda work: work.id, reverse=True)[: filter.limit]
    return {
        "items": [_summary(request.key, work) for work in page],
        "next": str(page[-1].id) if len(found) > len(page) else None,
    }


def why(request: Request, filter: Query[Filter]) -> Any:
    """The root causes that keep the matching work from ending."""
    return _explained(request.key, _matching(request, filter))


def why_one(request: Request, id: str) -> Any:
    """The root causes that keep it from ending."""
    handle = handle_for(request, "read", id)
    return _explained(request.key, [handle._model.objects.filter(id=handle._id)])


def _matching(request: Request, filter: Filter) -> list[QuerySet[Any]]:
    require(request, "read")
    if unknown := request.GET.keys() - type(filter).model_fields.keys():
        raise ValueError(f"{shown(min(unknown))} is no filter. They are: {', '.join(type(filter).model_fields)}.")
    labels = [typed.parse_label(each) for each in filter.label]
    if len(dict(labels)) < len(set(labels)):
        raise ValueError("One `label` cannot have two values.")
    selection = Selection(
        **filter.model_dump(exclude={"state", "label", "before", "limit", "after"}),
        states=[state for each in filter.state for state in typed.parse_states(each)],
        labels=dict(labels),
        before=None if filter.before is None else typed.parse_past(filter.before),
    )
    hidden = (each for each in registry.names() if not request.key.covers(each))
    if filter.at_step and any(f".{each}".endswith(f".{filter.at_step}") for each in hidden):
        return []
    within = {"name__regex": request.key.names_regex} if request.key.is_restricted else {}
    return [rows.filter(**within) for rows in selection.querysets()]


def _summary(key: ApiKey, work: Work) -> dict[str, Any]:
    error = work.error if work.state in (State.FAILED, State.STALLED) else None
    return {
        "id": str(work.id),
        "kind": work._meta.model_name,
        **{name: getattr(work, name) for name in LISTED},
        "error": error and scrubbed(key, error, str(work.id)),
    }


def _known(key: ApiKey, ids: list[Any]) -> set[str]:
    """Those that the key may learn of."""
    ids = [id for id in ids if id]
    if not (ids and key.is_restricted):
        return set(map(str, ids))
    rows = (model.objects.filter(id__in=ids).values_list("id", "name") for model in (Task, Process))
    return {str(id) for each in rows for id, name in each if key.covers(name)}


def _explained(key: ApiKey, querysets: list[QuerySet[Any]]) -> dict[str, Any]:
    found = explain(querysets)
    causes = [_cause(key, root) for root in found.roots]
    return {"unfinished": found.unfinished, "examined": found.examined, "causes": causes}


def _cause(key: ApiKey, root: Root) -> dict[str, Any]:
    cause = root.as_json()
    hops = [{**hop, "id": str(hop["id"])} for hop in cause["chain"]]
    for index, hop in enumerate(hops):
        if not key.covers(hop["name"]):
            return {**HIDDEN, "holds_up": root.holds_up, "chain": [*hops[:index], {**hop, "id": None, "name": None}]}
    return {**cause, "id": str(cause["id"]), "chain": hops}
