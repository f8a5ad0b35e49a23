from django.db import models
from django.db.models import Q

from orchestrator.models.base import Row, link_to

OPEN = Q(state="open")


class Step(Row):
    """Something that a process's code has reached: a task, a child, a wait, a hold or a recorded value."""

    id = models.UUIDField(primary_key=True)
    process = link_to("Process", "step_set")
    number = models.IntegerField()
    kind = models.TextField()
    identity = models.TextField()
    name = models.TextField()
    position = models.IntegerField(help_text="Of the message whose delivery began it.")
    trouble = models.IntegerField(null=True, help_text="The position of the last failure that its branch had seen.")
    state = models.TextField(help_text="Open until its outcome has been delivered.")
    stopping = models.BooleanField(db_default=False)
    excused = models.BooleanField(db_default=False, help_text="It is no reason for a stall if it goes unreached.")
    value = models.TextField(null=True)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    task = models.TextField(null=True, help_text="The name of its task or process.")
    target_id = models.UUIDField(null=True, help_text="Its own id, unless its key made it share other work.")

    due_at = models.DateTimeField(null=True)
    moved = models.BooleanField(db_default=False, help_text="An operator set the deadline, so a refresh keeps it.")

    holds = models.JSONField(help_text="The holds that cannot end before it does, outermost first.")
    in_hold = models.BooleanField(help_text="It waits in a line while something is held for it.")
    ticket = models.BigIntegerField(null=True, help_text="A hold's, until it is released.")
    resource_keys = models.JSONField(null=True, help_text="A hold's, for search.")
    place = models.BigIntegerField(null=True)
    released_at = models.DateTimeField(null=True)

    class Meta(Row.Meta):
        constraints = [models.UniqueConstraint(fields=["process", "number"], name="orchestrator_step_number")]
        indexes = [
            models.Index(fields=["target_id"], condition=OPEN & Q(target_id__isnull=False), name="orch_step_target"),
            models.Index(fields=["process", "due_at"], condition=OPEN, name="orch_step_open"),
            models.Index(fields=["id"], condition=OPEN & Q(in_hold=True), name="orch_step_in_hold"),
        ]

    def __str__(self) -> str:
        return self.name
