from django.contrib import admin

from orchestrator.admin.base import ReadOnly
from orchestrator.models import Worker


@admin.register(Worker)
class WorkerAdmin(ReadOnly, admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["name", "queues", "slots", "draining", "started_at", "expires_at"]
    ordering = ["name"]
