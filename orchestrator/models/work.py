"""What tasks and processes have in common."""

import hashlib
import json
from uuid import UUID

from django.db import models
from django.db.models import Q
from django.db.models.lookups import Exact

from orchestrator.definitions.ids import new_id
from orchestrator.models.base import Clock, Contains, SealedText, files_in, link_to
from orchestrator.models.versioned import Versioned


class State(models.TextChoices):
    SCHEDULED = "scheduled"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    STALLED = "stalled"
    STOPPING = "stopping"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"


FINAL = (State.COMPLETED, State.FAILED, State.CANCELED)


class Reason(models.TextChoices):
    ERROR = "error"
    TIMEOUT = "timeout"
    LOST = "lost"
    CANCELED = "canceled"
    OPERATOR = "operator"
    EXPIRED = "expired"


class Debounce(models.TextChoices):
    """Of a debounced call, until it is let go as its key's one run.

    A run that follows a stopping run of its `key` is held back as MERGED too, under that run's `debounce_key`.
    """

    NEW = "new"
    MERGED = "merged"


MAY_EXPIRE = Q(expires_at__isnull=False, started_at=None, finished_at=None)
IS_DEBOUNCED = Q(debounce_key__isnull=False, finished_at=None)


def key_digest(name: str, key: str) -> UUID:
    """A name and a key together can be longer than an index entry."""
    return UUID(bytes=hashlib.blake2b(json.dumps([name, key]).encode(), digest_size=16).digest())


def exactly_when(condition: Q, consequence: Q) -> Q:
    """As one comparison, since PostgreSQL reads a check afresh for each statement."""
    return Q(Exact(*(models.ExpressionWrapper(each, models.BooleanField()) for each in (condition, consequence))))


KEY_IS_UNIQUE = models.UniqueConstraint(
    fields=["key_digest"], condition=Q(key_digest__isnull=False), name="orchestrator_%(class)s_key"
)


class Work(Versioned):
    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    name = models.TextField()
    state = models.TextField(choices=State)
    arguments = models.TextField(default="{}")
    by_position = models.IntegerField(
        null=True, help_text="How many arguments were passed by position. NULL means as many as can be."
    )
    labels = models.JSONField(default=dict)
    parent = link_to("Process", "child_%(class)s", null=True)
    place = models.BigIntegerField(null=True, help_text="Inside a hold, the place at which it stands in every line.")
    inherited = models.TextField(
        default="{}", help_text="JSON: for each resource held around it, that hold and its mode."
    )

    key = models.TextField(null=True)
    key_scope = models.TextField(default="stored")
    key_digest = models.UUIDField(null=True, help_text="Set for as long as the key is taken.")

    created_at = models.DateTimeField(db_default=Clock())
    due_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    total_timeout = models.FloatField(null=True)
    deadline = models.DateTimeField(null=True, help_text="When the total timeout runs out.")

    expires_after = models.FloatField(null=True, help_text="Seconds from when it is due.")
    expires_at = models.DateTimeField(null=True, help_text="Unless it has started by then.")
    scheduled_for = models.DateTimeField(null=True, help_text="The tick of its schedule.")

    fair = models.TextField(null=True)
    weight = models.FloatField(null=True)
    debounce = models.TextField(null=True, choices=Debounce)
    debounce_key = models.UUIDField(null=True)
    sealed_debounce_key = models.TextField(null=True, help_text="The digest before it was keyed.")
    debounce_until = models.DateTimeField(null=True, help_text="When debounce_max runs out.")
    called_at = models.DateTimeField(null=True, help_text="Of the debounced call whose arguments it has.")

    captured = models.TextField(null=True, help_text="JSON: by middleware, what was captured at its enqueue.")

    result = models.TextField(null=True)
    error = SealedText(null=True)
    error_type = models.TextField(null=True)
    error_reason = models.TextField(null=True, choices=Reason)
    error_cause = models.BigIntegerField(null=True, help_text="The same for errors that differ only in their details.")

    class Meta(Versioned.Meta):
        abstract = True
        constraints = [
            KEY_IS_UNIQUE,
            models.CheckConstraint(
                condition=exactly_when(Q(state__in=FINAL), Q(finished_at__isnull=False)),
                name="orchestrator_%(class)s_finished_when_final",
            ),
        ]
        indexes = [
            models.Index(fields=["state", "id"], name="orch_%(class)s_state"),
            models.Index(fields=["name", "id"], name="orch_%(class)s_name"),
            models.Index(fields=["key"], condition=Q(key__isnull=False), name="orch_%(class)s_by_key"),
            models.Index(
                fields=["finished_at"], condition=Q(finished_at__isnull=False), name="orch_%(class)s_finished"
            ),
            Contains(fields=["labels"], condition=~Q(labels={}), name="orch_%(class)s_labels"),
            models.Index(
                fields=["name", "error_cause", "finished_at"],
                condition=Q(state=State.FAILED),
                name="orch_%(class)s_failed",
            ),
            files_in("arguments", "%(class)s"),
            files_in("result", "%(class)s"),
            models.Index(fields=["expires_at"], condition=MAY_EXPIRE, name="orch_%(class)s_expiry"),
            models.Index(
                fields=["scheduled_for"], condition=Q(scheduled_for__isnull=False), name="orch_%(class)s_tick"
            ),
            models.Index(
                fields=["debounce_key", "debounce", "id"], condition=IS_DEBOUNCED, name="orch_%(class)s_calls"
            ),
            models.Index(fields=["debounce", "due_at"], condition=IS_DEBOUNCED, name="orch_%(class)s_debounce"),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="orch_%(class)s_parent"),
            models.Index(
                fields=["deadline"],
                condition=Q(deadline__isnull=False, finished_at__isnull=True),
                name="orch_%(class)s_deadline",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"

    @property
    def is_final(self) -> bool:
        return self.state in FINAL
