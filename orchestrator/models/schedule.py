from django.db import models

from orchestrator.definitions.ids import new_id
from orchestrator.models.base import Row


class Schedule(Row):
    """Where an entry of the SCHEDULES setting stands."""

    id = models.UUIDField(primary_key=True, default=new_id)
    name = models.TextField(unique=True)
    task = models.TextField()
    timing = models.TextField(help_text="When this changes, the next tick is worked out afresh.")
    error = models.TextField(null=True)
    paused = models.BooleanField(default=False)
    next_at = models.DateTimeField(null=True)
    last_at = models.DateTimeField(null=True)
    last_run = models.UUIDField(null=True)
    skipped = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return self.name
