from django.db import models

from orchestrator.models.base import Clock, Row

RELEASE_2 = "release 2"
"""As an id: the files that release 2 wrote, with no mark, are this database's own."""


class Incarnation(Row):
    """One that this database has been through, and how far its marks in PAYLOAD_STORAGE had come."""

    id = models.TextField(primary_key=True)
    folder = models.TextField(null=True)
    beat = models.BigIntegerField(db_default=0, help_text="Rises here before it does in the storage.")
    seen_at = models.DateTimeField(db_default=Clock(), help_text="When a scheduler first met it.")
