"""The lists' filters and search. Each rests on an index."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest

from orchestrator.definitions import registry
from orchestrator.definitions.definition import ProcessDefinition
from orchestrator.models import Process, State
from orchestrator.operations.selection import Selection


def narrow(rows: QuerySet[Any], **conditions: Any) -> QuerySet[Any]:
    try:
        return rows & Selection(**conditions).of(rows.model)
    except ValueError as error:
        raise IncorrectLookupParameters from error


def search(rows: QuerySet[Any], term: str, reading: str = "") -> tuple[QuerySet[Any], str]:
    """The matches under the first reading of the term that has any, or under the one given, and that reading."""
    if not (term := term.strip()):
        return rows, ""
    with suppress(ValueError):
        return rows.filter(id=UUID(term)), ""
    name, equals, value = term.partition("=")
    readings: dict[str, Any] = {"labels": {name.strip(): value.strip()}} if equals else {}
    readings.update(resource=term, key=term, name=term)
    # One reading at a time, since a query for any of them would scan the table.
    for each, condition in readings.items():
        found = narrow(rows, **{each: condition})
        if each == reading or (not reading and found.exists()):
            return found, each
    return rows.filter(name__in=[each for each in registry.names() if term.lower() in each.lower()]), "part of a name"


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        impossible = (State.WAITING,) if model_admin.model is Process else (State.PAUSED, State.STALLED)
        return [(state, state) for state in State.values if state not in impossible]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(queryset, states=[self.value()]) if self.value() else queryset


class NameFilter(admin.SimpleListFilter):
    title = parameter_name = "name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        wanted = model_admin.model is Process
        names = {each.name for each in registry.everything() if isinstance(each, ProcessDefinition) == wanted}
        return [(name, name) for name in sorted(names | set(filter(None, [self.value()])))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(queryset, name=self.value() or None)


class TypedFilter(admin.SimpleListFilter):
    """A box to type in, for what has too many values to list."""

    template = "admin/orchestrator/typed_filter.html"
    example = ""

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("", "")]

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield {"others": [(name, value) for name, value in changelist.params.items() if name != self.parameter_name]}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return narrow(queryset, **self.conditions(text)) if (text := self.value()) else queryset

    def conditions(self, text: str) -> dict[str, Any]:
        return {str(self.parameter_name): text}


class LabelFilter(TypedFilter):
    title = parameter_name = "label"
    example = "tenant=42"

    def conditions(self, text: str) -> dict[str, Any]:
        name, _, value = text.partition("=")
        return {"labels": {name.strip(): value.strip()}}


class ResourceFilter(TypedFilter):
    title = parameter_name = "resource"
    example = "repo:base"


class StepFilter(TypedFilter):
    title, parameter_name, example = "step that it is at", "at_step", "wait"


class ChangedFilter(TypedFilter):
    title, parameter_name, example = "marker that gave True", "changed", "a name in p.changed"


class UnchangedFilter(TypedFilter):
    title, parameter_name, example = "marker that gave False", "unchanged", "a name in p.changed"
