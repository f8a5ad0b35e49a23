from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html_join

from orchestrator.admin.base import ReadOnly, preformatted
from orchestrator.api.task_handle import TaskHandle
from orchestrator.definitions.limits import storable
from orchestrator.models import Attempt, Task


class AttemptInline(ReadOnly, admin.TabularInline):  # type: ignore[type-arg]
    model = Attempt
    ordering = ["number"]
    fields = readonly_fields = ("number", "worker_name", "started_at", "ended_at", "outcome", "progress", "details")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True  # whoever may see the task

    def details(self, attempt: Attempt) -> str:
        return preformatted(attempt.traceback or attempt.error)


@admin.register(Task)
class TaskAdmin(ReadOnly, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["id", "name", "state", "queue", "attempts", "created_at", "finished_at"]
    list_filter = ["state"]
    search_fields = ["name"]
    search_help_text = "An id, or part of a name."
    ordering = ["-id"]
    show_full_result_count = False
    inlines = [AttemptInline]
    fieldsets = [
        (None, {"fields": ["id", "name", "state", "waiting_for", "blocked_by", "needs", "labels", "key"]}),
        ("Call", {"fields": ["input", "output", "error"]}),
        ("Times", {"fields": ["created_at", "due_at", "started_at", "finished_at"]}),
        (
            "Options",
            {
                "fields": [
                    "queue",
                    "priority",
                    "retries",
                    "crash_retries",
                    "timeout",
                    "heartbeat_timeout",
                    "total_timeout",
                    "atomic",
                ]
            },
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        return Task.objects.defer("arguments", "result", "resources").order_by("-id")

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Task], search_term: str) -> Any:
        try:
            return queryset.filter(id=UUID(search_term.strip())), False
        except ValueError:
            return super().get_search_results(request, queryset, search_term)

    def waiting_for(self, task: Task) -> str:
        return TaskHandle[Any](task.id).waiting_for or "-"

    def blocked_by(self, task: Task) -> str:
        rows = (
            (
                reverse("admin:orchestrator_task_change", args=[each.id]),
                each.id,
                "holds" if each.holding else "waits for",
                storable(each.resource),
            )
            for each in TaskHandle[Any](task.id).blocked_by
        )
        return format_html_join("", '<div><a href="{}">{}</a> {} {}</div>', rows) or "-"

    def needs(self, task: Task) -> str:
        modes = ((storable(name), "exclusive" if mode else "shared") for name, mode in task.resource_modes.items())
        return format_html_join("", "<div>{} ({})</div>", modes) or "-"

    def input(self, task: Task) -> str:
        return preformatted(task.arguments)

    @admin.display(description="Result")
    def output(self, task: Task) -> str:
        return preformatted(task.result)
