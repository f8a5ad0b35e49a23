from django.db import models

from orchestrator.models.base import Row


class Rate(Row):
    """One rate, keyed by a hash of its name and period. Starts under it take turns on this row."""

    id = models.BigIntegerField(primary_key=True)
    starts = models.BigIntegerField()
    reserved_until = models.DateTimeField(help_text="The last moment that was promised to a task.")


class RateStart(Row):
    """A start that still counts against a rate."""

    pk = models.CompositePrimaryKey("rate_id", "number")
    rate_id = models.BigIntegerField()
    number = models.BigIntegerField()
    counts_until = models.DateTimeField(db_index=True)
