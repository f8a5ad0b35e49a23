from django.db import models

from orchestrator.models.base import Clock, Row


class Worker(Row):
    """One incarnation of a worker, and its lease. Once expired it never comes back."""

    name = models.TextField()
    queues = models.JSONField()
    slots = models.IntegerField()
    draining = models.BooleanField(default=False)
    started_at = models.DateTimeField(db_default=Clock())
    expires_at = models.DateTimeField()

    class Meta(Row.Meta):
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.name
