from django.db import models

from orchestrator.models.versioned import Versioned


class SyncState(Versioned):
    """The one row that says how far Redis has been told of the line."""

    id = models.SmallIntegerField(primary_key=True)
    mark = models.BigIntegerField(default=0, help_text="Redis has lost data if its own mark is lower.")
    rebuilt_up_to = models.BigIntegerField(null=True, help_text="The last ticket entered, during a rebuild.")
    rebuilds = models.BigIntegerField(default=0)
    counted_until = models.DateTimeField(null=True)
    synced_at = models.DateTimeField(null=True)
    leases_checked_at = models.DateTimeField(null=True)

    @classmethod
    def load(cls) -> "SyncState":
        return cls.objects.get_or_create(id=1)[0]
