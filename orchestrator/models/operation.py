from django.db import models

from orchestrator.models.base import Clock, Row


class Operation(Row):
    """The record of something that a caller or an operator did to a task or process."""

    target_id = models.UUIDField(db_index=True)
    action = models.TextField()
    actor = models.TextField()
    reason = models.TextField(blank=True)
    details = models.TextField(blank=True)
    at = models.DateTimeField(db_default=Clock())

    class Meta(Row.Meta):
        indexes = [models.Index(fields=["at"], condition=models.Q(action="purge"), name="orch_operation_purges")]
