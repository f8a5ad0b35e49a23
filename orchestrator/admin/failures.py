from typing import Any
from urllib.parse import urlencode

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path

from orchestrator.admin.base import Console
from orchestrator.admin.charts import stacked
from orchestrator.admin.confirm import confirm
from orchestrator.definitions.typed import parse_count
from orchestrator.diagnosis import failures
from orchestrator.models import Process, State, Task
from orchestrator.operations.selection import Selection
from orchestrator.templatetags.orchestrator_admin import url

OFFERED: dict[str, tuple[str, ...]] = {
    State.FAILED: ("retry", "purge"),
    State.STALLED: ("resume", "cancel", "terminate"),
}


class FailureAdmin(Console):
    def get_urls(self) -> list[URLPattern]:
        operate = path("<slug:kind>/do/<slug:action>/", self.view(self._operate), name="orchestrator_failure_do")
        return [*super().get_urls(), operate]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        rows = []
        for group in failures.groups():
            work, kind = group.latest, group.latest._meta.model_name
            query = urlencode({"state": work.state, "name": work.name, "cause": group.cause})
            hours = enumerate(group.by_hour, 1 - failures.HOURS)
            rows.append(
                {
                    "group": group,
                    "list": f"{url(f'{kind}_changelist')}?{query}",
                    "trend": stacked(
                        [(f"{-hour} to {1 - hour} h ago: {count:,}", {"failed": count}) for hour, count in hours]
                    ),
                    "actions": [(each, f"{url('failure_do', kind, each)}?{query}") for each in OFFERED[work.state]],
                }
            )
        return self.page(request, "failures", "Failures", live=True, rows=rows, most=failures.MOST_GROUPS)

    def _operate(self, request: HttpRequest, kind: str, action: str) -> HttpResponse:
        self.require_operate(request)
        state = request.GET.get("state", "")
        try:
            group = Selection(request.GET["name"], [state], cause=parse_count(request.GET["cause"]))
        except (KeyError, ValueError):
            raise Http404 from None
        if action not in OFFERED.get(state, ()):
            raise Http404
        return confirm(self, request, action, group.of(Process if kind == "process" else Task), [group])
