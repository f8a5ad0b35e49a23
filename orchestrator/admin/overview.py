from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from orchestrator.admin.base import Console
from orchestrator.admin.charts import stacked, throughput
from orchestrator.admin.filters import search
from orchestrator.diagnosis.status import status
from orchestrator.diagnosis.why import explain
from orchestrator.models import Process, State, Task
from orchestrator.templatetags.orchestrator_admin import duration, moment


class OverviewAdmin(Console):
    def get_urls(self) -> list[URLPattern]:
        view = self.view
        return [
            path("", view(self.changelist_view), name="orchestrator_overview_changelist"),
            path("why/", view(self._why), name="orchestrator_overview_why"),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        now = status()
        minutes = [(moment(each.start), each) for each in now.minutes]
        waits = [(at, each.waited / (each.started or 1)) for at, each in minutes]
        return self.page(
            request,
            "overview",
            "Overview",
            live=True,
            status=now,
            counts=[("task", "Tasks", now.tasks), ("process", "Processes", now.processes)],
            problems=[check for check in now.checks if not check.ok],
            more_stalled=now.processes[State.STALLED] > len(now.stalled),
            throughput=throughput(minutes),
            waiting=stacked([(f"{at}: {duration(wait)}", {"waiting": wait}) for at, wait in waits]),
        )

    def _why(self, request: HttpRequest) -> HttpResponse:
        term = request.GET.get("q", "").replace("\0", "")[:500]
        found = explain(search(request, model.objects.all(), term) for model in (Task, Process))
        return self.page(
            request, "why", "Why is it waiting?", live=True, term=term, found=found, roots=found.merged()[:20]
        )
