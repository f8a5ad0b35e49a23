from django.db import models

from orchestrator.models.base import Row


class Minute(Row):
    """The tasks that ended in one minute of the last day, so that no page has to count them."""

    start = models.DateTimeField(primary_key=True)
    completed = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    started = models.BigIntegerField(default=0, help_text="How many of them had a start, and so a waiting time.")
    waited = models.FloatField(default=0, help_text="Seconds, in all.")
