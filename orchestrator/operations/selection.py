"""Finding tasks and processes."""

import heapq
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import BinaryField, F, Func, Q, QuerySet

from orchestrator.definitions import registry
from orchestrator.definitions.durations import seconds_or_moment
from orchestrator.definitions.limits import check_name, check_stored_name, shown, storable
from orchestrator.definitions.options import check_key, check_labels
from orchestrator.models import Process, State, Step, Task, Work
from orchestrator.models.line import resource_key
from orchestrator.operations.steps import named
from orchestrator.processes.replay.records import Kind
from orchestrator.store import sealing

W = TypeVar("W", bound=Work)
PAGE = 1000
FOR_GOOD = "ids", "kind", "before", "part_of_name"
"""The conditions that work cannot stop meeting."""


@dataclass
class Selection:
    """Work that matches everything that is given."""

    name: str | None = None
    states: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    resource: str | None = None
    key: str | None = None
    at_step: str | None = None
    changed: str | None = None
    """A marker of `p.changed` for which the process got True."""
    unchanged: str | None = None
    """One for which it got False."""
    before: datetime | None = None
    error: str | None = None
    """Part of the type or the message of the error that it has failed or stalled with."""
    cause: int | None = None
    """Of a group of failures."""
    ids: list[UUID] | None = None
    kind: str | None = None
    part_of_name: str | None = None
    """Of a name that this code declares."""

    def __post_init__(self) -> None:
        for name in ("name", "at_step", "changed", "unchanged", "error"):
            if getattr(self, name) is not None:
                check_stored_name(f"`{name}`", getattr(self, name))
        if self.resource is not None:
            check_name("`resource`", self.resource)
        if wrong := [state for state in self.states if state not in State.values]:
            raise ValueError(f"{shown(wrong[0])} is not a state. The states are: {', '.join(State.values)}.")
        if self.before is not None and not isinstance(seconds_or_moment("`before`", self.before), datetime):
            raise TypeError(f"`before` must be a datetime, not {shown(self.before)}.")
        if self.error is not None and not self.error.strip():
            raise ValueError("`error` is empty, which would match every failure. Use the state for that.")
        self.labels, self.key = check_labels(self.labels), check_key(self.key)

    @property
    def is_everything(self) -> bool:
        return self == Selection(kind=self.kind)

    def models(self) -> list[type[Work]]:
        only_processes = any(each is not None for each in (self.at_step, self.changed, self.unchanged))
        models: list[type[Work]] = [Process] if only_processes else [Task, Process]
        return [model for model in models if self.kind in (None, model._meta.model_name)]

    def of(self, model: type[W]) -> QuerySet[W]:
        if model not in self.models():
            return model.objects.none()
        conditions: dict[str, Any] = {
            "name__in": self.name and (each.names if (each := registry.known(self.name)) else [self.name]),
            "state__in": self.states or None,
            "labels__contains": self.labels or None,
            "key": self.key,
            "created_at__lt": self.before,
            "id__in": self.ids,
        }
        rows = model.objects.filter(**{name: value for name, value in conditions.items() if value is not None})
        if self.part_of_name is not None:
            rows = rows.filter(
                name__in=[each for each in registry.names() if self.part_of_name.lower() in each.lower()]
            )
        if self.labels:
            rows = rows.exclude(labels={})  # as in the index
        if self.error is not None or self.cause is not None:
            rows = rows.filter(Q(state=State.FAILED) if model is Task else Q(state__in=(State.FAILED, State.STALLED)))
        if self.error is not None:
            rows = rows.filter(mentions("error", self.error) | Q(error_type__icontains=self.error))
        if self.cause is not None:
            rows = rows.filter(error_cause=self.cause or None)
        if self.resource is not None:
            uses = Q(resource_keys__contains=[resource_key(self.resource)])
            rows = rows.filter(uses if model is Task else Q(id__in=Step.objects.filter(uses).values("process")))
        if self.at_step is not None:
            rows = rows.filter(id__in=named(Step.objects.filter(state="open"), self.at_step).values("process"))
        for marker, answer in ((self.changed, "true"), (self.unchanged, "false")):
            if marker is not None:
                rows = rows.filter(
                    id__in=Step.objects.filter(kind=Kind.CHANGED, name=marker, value=answer).values("process")
                )
        return rows

    def __iter__(self) -> Iterator[tuple[UUID, type[Work]]]:
        """Oldest first, a page at a time."""
        return heapq.merge(*(self._pages(model) for model in self.models()), key=lambda each: each[0])

    def querysets(self) -> list[QuerySet[Any]]:
        return [self.of(model) for model in self.models()]

    def _pages(self, model: type[Work]) -> Iterator[tuple[UUID, type[Work]]]:
        return ((id, model) for page in pages_of(self.of(model), PAGE) for id in page)


def conditions_of(selections: Iterable[Selection]) -> dict[str, Any]:
    """All that these ask of work, as JSON for `still_matching`.

    Each condition is a key, which the previous release can read too. A second one of a kind, or one that jsonb
    would refuse, is a JSON text under `also`.
    """
    conditions: dict[str, Any] = {}
    for selection in selections:
        for name, value in vars(selection).items():
            if name in FOR_GOOD or value in (None, [], {}):
                continue
            if name in conditions or (isinstance(value, str) and value != storable(value)):
                conditions.setdefault("also", []).append(json.dumps({name: value}))
            else:
                conditions[name] = value
    return conditions


def selections_in(conditions: Mapping[str, Any]) -> list[Selection]:
    first = {name: value for name, value in conditions.items() if name != "also"}
    return [Selection(**each) for each in (first, *map(json.loads, conditions.get("also", ())))]


def still_matching(model: type[Work], ids: list[UUID], conditions: Mapping[str, Any]) -> list[UUID]:
    selections = [each for each in selections_in(conditions) if each != Selection()]
    if not selections:
        return ids
    rows = model.objects.filter(id__in=ids)
    for selection in selections:
        rows &= selection.of(model)
    return list(rows.order_by("id").values_list("id", flat=True))


def mentions(column: str, text: str) -> Q:
    """Encrypted text could only match by chance."""
    return Q(**{f"{column}__icontains": text}) & ~Q(**{f"{column}__startswith": sealing.ENCRYPTED})


def pages_of(rows: QuerySet[Any], size: int) -> Iterator[list[UUID]]:
    ids = rows.order_by("id").values_list("id", flat=True)
    page = list(ids[:size])
    while page:
        yield page
        page = list(ids.filter(id__gt=page[-1])[:size]) if len(page) == size else []


def ending_in(text: str, rows: QuerySet[Any], column: str = "id") -> list[UUID]:
    """The ids that a short id, as pages show it, can stand for. It scans an index."""
    if not (short := re.fullmatch(r"\s*(?:…|\.{3})?([0-9a-fA-F]{8})\s*", text)):
        return []
    end = Func(F(column), template="substr(uuid_send(%(expressions)s), 13)", output_field=BinaryField())
    return list(rows.alias(end=end).filter(end=bytes.fromhex(short[1])).order_by().values_list(column, flat=True))


def as_states(state: str | Iterable[str] | None) -> list[str]:
    return [] if state is None else [state] if isinstance(state, str) else list(state)
