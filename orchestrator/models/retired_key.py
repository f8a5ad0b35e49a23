from django.db import models

from orchestrator.models.base import Row


class RetiredKey(Row):
    """What is kept of a former encryption key: the part that made digests, which decrypts nothing."""

    id = models.TextField(primary_key=True)
    digest_key = models.TextField(help_text="In hexadecimal, and sealed under a later key.")
