"""What the pages of tasks and of processes share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.admin.views.main import ERROR_FLAG, IGNORED_PARAMS, PAGE_VAR, SEARCH_VAR
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.text import Truncator

from orchestrator.admin import filters
from orchestrator.admin.base import Console, by
from orchestrator.admin.confirm import confirm
from orchestrator.admin.forms import StartForm
from orchestrator.admin.once import Outcome, act_once
from orchestrator.api import lookup
from orchestrator.definitions import payloads
from orchestrator.definitions.limits import shown
from orchestrator.diagnosis.why import explain
from orchestrator.errors import NotFound
from orchestrator.models import Context, Message, Operation, Process, State, Work
from orchestrator.operations import starting
from orchestrator.operations.actions import ACTIONS
from orchestrator.operations.record import fate_of
from orchestrator.runner import middleware
from orchestrator.store import database, sealing
from orchestrator.templatetags import orchestrator_admin as show

MOST_ROWS = 50
LARGE = "arguments", "result", "captured"
NO_CONDITIONS = {*IGNORED_PARAMS, PAGE_VAR, ERROR_FLAG} - {SEARCH_VAR}


class WorkAdmin(Console):
    OFFERED: ClassVar[Mapping[str, Sequence[str]]]
    """By state, the operations that its page offers."""

    search_fields = ["id"]
    search_help_text = "An id or its end, a resource, a key, a label such as tenant=42, or part of a name or an error."
    ordering = ["-id"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return self.model.objects.defer(*LARGE, "inherited").order_by("-id")  # type: ignore[no-any-return]

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
        return filters.search(request, queryset, search_term), False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        with suppress(ValueError):
            if fate := fate_of(UUID(request.GET.get("q", "").strip())):
                messages.warning(request, fate)
        return super().changelist_view(request, {"may_start": self.has_operate_permission(request)})

    def get_urls(self) -> list[URLPattern]:
        name, view = f"orchestrator_{self.opts.model_name}", self.view
        return [
            path("", view(self.changelist_view), name=f"{name}_changelist"),
            path("start/", view(self._start), name=f"{name}_start"),
            path("<uuid:id>/change/", view(self._detail), name=f"{name}_change"),
            path("<uuid:id>/value/<slug:part>/", view(self._value), name=f"{name}_value"),
            path("<uuid:id>/do/<slug:action>/", view(self._operate), name=f"{name}_do"),
        ]

    def details(self, request: HttpRequest, work: Any) -> dict[str, Any]:
        raise NotImplementedError

    @admin.display(description="Name")
    def described(self, work: Work) -> str:
        """In one column, since the sidebar and the filters leave room for few."""
        labels = " ".join(f"{name}={value}" for name, value in work.labels.items())[:100]
        error = Truncator(work.error or "").chars(160) if work.state in (State.FAILED, State.STALLED) else ""
        return format_html('{} <span class="o-quiet">{}</span><div>{}</div>', show.link(work), labels, error)

    @admin.display(description="State")
    def badge(self, work: Work) -> str:
        return show.badge(work.state)

    @admin.display(description="Created")
    def created(self, work: Work) -> str:
        return show.time(work.created_at)

    @admin.display(description="Took")
    def took(self, work: Work) -> str:
        return show.until(work.started_at, work.finished_at)

    def _detail(self, request: HttpRequest, id: UUID) -> HttpResponse:
        rows = self.model.objects.filter(id=id)
        if (work := rows.first()) is None:
            return self._gone(request, id)
        response = self.page(
            request,
            str(self.opts.model_name),
            work.name,
            work=work,
            now=database.now(),
            live=not work.is_final,
            parent=work.parent_id and Process.objects.only("name").filter(id=work.parent_id).first(),
            offered=self.OFFERED[work.state],
            roots=[] if work.is_final else explain([rows]).merged()[:5],
            context=Context.objects.filter(id=id).exclude(data="{}").values_list("data", flat=True).first(),
            operations=Operation.objects.filter(target_id=id).order_by("-id")[:MOST_ROWS],
        )
        response.context_data.update(self.details(request, work))  # type: ignore[union-attr]
        return response

    def _gone(self, request: HttpRequest, id: UUID) -> HttpResponse:
        with suppress(NotFound):
            handle = lookup.get(id)  # of the other kind, or a debounced call that was merged
            return HttpResponseRedirect(show.page_of(handle._model(id=UUID(handle.id))))
        operations = Operation.objects.filter(target_id=id).order_by("-id")[:MOST_ROWS]
        response = self.page(request, "gone", "Not here any more", id=id, fate=fate_of(id), operations=operations)
        response.status_code = 404
        return response

    def _value(self, request: HttpRequest, id: UUID, part: str) -> HttpResponse:
        """In full, where a page has cut it."""
        column, _, number = part.partition("-")
        rows: QuerySet[Any] | None = {
            "arguments": self.model.objects.filter(id=id),
            "result": self.model.objects.filter(id=id),
            "data": Context.objects.filter(id=id),
        }.get(column)
        if column in ("payload", "reply") and number.isdecimal():
            rows = Message.objects.filter(process=id, id=int(number))
        if rows is None or not (stored := rows.values_list(column, flat=True).first()):
            raise Http404
        headers = {"X-Content-Type-Options": "nosniff"}
        return HttpResponse(
            payloads.shown_text(sealing.unseal_to_show(stored)), "application/json; charset=utf-8", headers=headers
        )

    def _operate(self, request: HttpRequest, id: UUID, action: str) -> HttpResponse:
        self.require_operate(request)
        rows = self.get_queryset(request).filter(id=id)
        if self.model not in ACTIONS.get(action, ()):
            raise Http404
        return confirm(self, request, action, rows, only=work) if (work := rows.first()) else self._gone(request, id)

    def _start(self, request: HttpRequest) -> HttpResponse:
        def start() -> Outcome:
            who = by(request, form.cleaned_data["reason"])
            ((id, model, is_repeat),) = starting.start([form.call], middleware.capture(), who)
            if is_repeat:
                return Outcome(
                    show.page_of(model(id=id)), "Nothing was started: this run has that key.", messages.WARNING
                )
            return Outcome(show.page_of(model(id=id)), "Started.")

        self.require_operate(request)
        form = StartForm(request.POST or None)
        return (
            act_once(request, start)
            if form.is_valid()
            else self.page(request, "start", "Start a task or process", form=form)
        )


def actions_for(model: type[Work]) -> list[Any]:
    def make(action: str) -> Any:
        def run(model_admin: WorkAdmin, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
            selections = filters.applied(request)
            # Django's list also takes any lookup, such as state__in, and ignores a search that it finds invalid.
            given = {name for name, values in request.GET.lists() if values[-1].strip()}
            if unchecked := given - {*selections, *NO_CONDITIONS}:
                messages.error(request, f"Nothing was done: an action cannot check {shown(min(unchecked))}.")
                return HttpResponseRedirect(request.get_full_path())
            return confirm(model_admin, request, action, rows, selections.values())

        run.__name__ = action
        return admin.action(run, permissions=["operate"], description=show.action_title(action))

    return [make(action) for action, models in ACTIONS.items() if model in models]
