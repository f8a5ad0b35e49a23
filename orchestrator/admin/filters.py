"""The lists' filters and search."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import SEARCH_VAR
from django.db.models import QuerySet
from django.http import HttpRequest

from orchestrator.definitions import registry
from orchestrator.definitions.definition import ProcessDefinition
from orchestrator.definitions.limits import NAME_LENGTH
from orchestrator.definitions.typed import parse_count
from orchestrator.models import MergedCall, Process, State
from orchestrator.models.base import among
from orchestrator.operations.selection import Selection, ending_in

FEW = 2000


def applied(request: HttpRequest) -> dict[str, Selection]:
    """By its parameter, each condition that has narrowed this request's list. An operation checks them again."""
    return vars(request).setdefault("orchestrator_selections", {})  # type: ignore[no-any-return]


def narrow(request: HttpRequest, parameter: str, rows: QuerySet[Any], **conditions: Any) -> QuerySet[Any]:
    try:
        selection = applied(request)[parameter] = Selection(**conditions)
    except ValueError as error:
        raise IncorrectLookupParameters from error
    found = rows & selection.of(rows.model)
    if selection.error is None:
        return found
    # A rare text takes a scan of all failures, which the list's count and its page should not repeat.
    ids = list(found.order_by().values_list("id", flat=True)[: FEW + 1])
    return found if len(ids) > FEW else rows.filter(among("id", ids))


def search(request: HttpRequest, rows: QuerySet[Any], term: str) -> QuerySet[Any]:
    """The matches under the first reading of the term that has any."""
    if not (term := term.strip()):
        return rows
    read_as = partial(narrow, request, SEARCH_VAR, rows)
    with suppress(ValueError):
        return read_as(ids=[MergedCall.run_of(UUID(term))])
    name, equals, value = term.partition("=")
    readings: dict[str, Any] = {"labels": {name.strip(): value.strip()}} if equals else {}
    readings.update(resource=term, key=term, name=term)
    # One reading at a time, since a query for any of them would scan the table.
    for each, condition in readings.items():
        with suppress(IncorrectLookupParameters):
            if (found := read_as(**{each: condition})).exists():
                return found
    if ids := ending_in(term, rows.model.objects.all()):
        return read_as(ids=ids)
    if (found := read_as(part_of_name=term)).exists():
        return found
    return read_as(error=term[:NAME_LENGTH])


class SelectionFilter(admin.SimpleListFilter):
    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        text = self.value()
        return narrow(request, str(self.parameter_name), queryset, **self.conditions(text)) if text else queryset

    def conditions(self, text: str) -> dict[str, Any]:
        return {str(self.parameter_name): text}


class StateFilter(SelectionFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        impossible = (State.WAITING,) if model_admin.model is Process else (State.PAUSED, State.STALLED)
        return [(state, state) for state in State.values if state not in impossible]

    def conditions(self, text: str) -> dict[str, Any]:
        return {"states": [text]}


class NameFilter(SelectionFilter):
    title = parameter_name = "name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        wanted = model_admin.model is Process
        names = {each.name for each in registry.everything() if isinstance(each, ProcessDefinition) == wanted}
        return [(name, name) for name in sorted(names | set(filter(None, [self.value()])))]


class TypedFilter(SelectionFilter):
    """A box to type in, for what has too many values to list."""

    template = "admin/orchestrator/typed_filter.html"
    example = ""

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("", "")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield {"others": [(name, value) for name, value in changelist.params.items() if name != self.parameter_name]}


class LabelFilter(TypedFilter):
    title = parameter_name = "label"
    example = "tenant=42"

    def conditions(self, text: str) -> dict[str, Any]:
        name, _, value = text.partition("=")
        return {"labels": {name.strip(): value.strip()}}


class ResourceFilter(TypedFilter):
    title = parameter_name = "resource"
    example = "repo:base"


class ErrorFilter(TypedFilter):
    title = parameter_name = "error"
    example = "part of it"

    def conditions(self, text: str) -> dict[str, Any]:
        return {"error": text.strip()[:NAME_LENGTH] or None}


class CauseFilter(SelectionFilter):
    """It shows only after a link from the Failures page."""

    title = parameter_name = "cause"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(cause, "this group of failures")] if (cause := self.value()) else []

    def conditions(self, text: str) -> dict[str, Any]:
        try:
            return {"cause": parse_count(text)}
        except ValueError as error:
            raise IncorrectLookupParameters from error


class StepFilter(TypedFilter):
    title, parameter_name, example = "step that it is at", "at_step", "wait"


class ChangedFilter(TypedFilter):
    title, parameter_name, example = "marker that gave True", "changed", "a name in p.changed"


class UnchangedFilter(TypedFilter):
    title, parameter_name, example = "marker that gave False", "unchanged", "a name in p.changed"
