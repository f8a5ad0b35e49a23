from typing import Any

import django.db.models.deletion
import django.db.models.lookups
from django.db import migrations, models

import orchestrator.definitions.ids
import orchestrator.models.base
import orchestrator.models.constraints


def vacuum_at_a_fixed_count(apps: Any, schema_editor: Any) -> None:
    """Every start reads past these tables' dead rows, however few they are beside a long backlog."""
    options = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false"
    for table in ("ticket", "claim", "holding", "rate") if schema_editor.connection.vendor == "postgresql" else ():
        schema_editor.execute(f"ALTER TABLE IF EXISTS orchestrator_{table} SET ({options})")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.IntegerField()),
                ("worker_name", models.TextField()),
                ("pid", models.IntegerField()),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("completed", "Completed"),
                            ("error", "Error"),
                            ("poll", "Poll"),
                            ("timeout", "Timeout"),
                            ("stopped", "Stopped"),
                            ("lost", "Lost"),
                            ("handed back", "Handed Back"),
                        ],
                        null=True,
                    ),
                ),
                ("error", models.TextField(null=True)),
                ("error_class", models.TextField(null=True)),
                ("traceback", models.TextField(null=True)),
                ("progress", models.JSONField(help_text="Done, total and message, at its end.", null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Context",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                ("id", models.UUIDField(help_text="The id of its task or process.", primary_key=True, serialize=False)),
                ("data", models.TextField(default="{}")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Departure",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Minute",
            fields=[
                ("start", models.DateTimeField(primary_key=True, serialize=False)),
                ("completed", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                (
                    "started",
                    models.BigIntegerField(default=0, help_text="How many of them had a start, and so a waiting time."),
                ),
                ("waited", models.FloatField(default=0, help_text="Seconds, in all.")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Rate",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("starts", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="RateStart",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "rate_id", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("rate_id", models.BigIntegerField()),
                ("number", models.BigIntegerField()),
                ("counts_until", models.DateTimeField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "rate_id", "at", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("rate_id", models.BigIntegerField()),
                ("at", models.DateTimeField(db_index=True)),
                ("ticket_id", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.UUIDField(default=orchestrator.definitions.ids.new_id, primary_key=True, serialize=False),
                ),
                ("name", models.TextField(unique=True)),
                ("task", models.TextField()),
                ("timing", models.TextField(help_text="When this changes, the next tick is worked out afresh.")),
                ("error", models.TextField(null=True)),
                ("paused", models.BooleanField(default=False)),
                ("next_at", models.DateTimeField(null=True)),
                ("last_at", models.DateTimeField(null=True)),
                ("last_run", models.UUIDField(null=True)),
                ("skipped", models.BigIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="SyncState",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("mark", models.BigIntegerField(default=0, help_text="Redis has lost data if its own mark is lower.")),
                (
                    "rebuilt_up_to",
                    models.BigIntegerField(help_text="The last ticket entered, during a rebuild.", null=True),
                ),
                ("rebuilds", models.BigIntegerField(default=0)),
                ("counted_until", models.DateTimeField(null=True)),
                ("synced_at", models.DateTimeField(null=True)),
                ("leases_checked_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("queues", models.JSONField()),
                ("names", models.JSONField(default=list, help_text="The tasks and processes that it knows.")),
                ("slots", models.IntegerField()),
                ("draining", models.BooleanField(default=False)),
                ("started_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "attempt",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        serialize=False,
                        to="orchestrator.attempt",
                    ),
                ),
                ("at", models.DateTimeField()),
                ("progress", models.JSONField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="BulkTarget",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "bulk_id", "target_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("bulk_id", models.UUIDField()),
                ("target_id", models.UUIDField()),
                ("is_process", models.BooleanField()),
                ("applied", models.BooleanField(help_text="Unset until its turn has come.", null=True)),
                ("note", models.TextField(db_default="")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(
                        condition=models.Q(("applied", None)), fields=["bulk_id", "target_id"], name="orch_bulk_pending"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Operation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("target_id", models.UUIDField(db_index=True)),
                ("action", models.TextField()),
                ("actor", models.TextField()),
                ("reason", models.TextField(blank=True)),
                ("details", models.TextField(blank=True)),
                ("at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(condition=models.Q(("action", "purge")), fields=["at"], name="orch_operation_purges")
                ],
            },
        ),
        migrations.CreateModel(
            name="Process",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                (
                    "id",
                    models.UUIDField(
                        default=orchestrator.definitions.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("stalled", "Stalled"),
                            ("stopping", "Stopping"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                        ]
                    ),
                ),
                ("arguments", models.TextField(default="{}")),
                ("labels", models.JSONField(default=dict)),
                (
                    "place",
                    models.BigIntegerField(
                        help_text="Inside a hold, the place at which it stands in every line.", null=True
                    ),
                ),
                (
                    "inherited",
                    models.TextField(
                        default="{}", help_text="JSON: for each resource held around it, that hold and its mode."
                    ),
                ),
                ("key", models.TextField(null=True)),
                ("key_scope", models.TextField(default="stored")),
                ("key_digest", models.UUIDField(help_text="Set for as long as the key is taken.", null=True)),
                ("created_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("due_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("total_timeout", models.FloatField(null=True)),
                ("deadline", models.DateTimeField(help_text="When the total timeout runs out.", null=True)),
                ("trace", models.TextField(help_text="JSON: the OpenTelemetry context of its enqueue.", null=True)),
                ("result", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("error_type", models.TextField(null=True)),
                (
                    "error_reason",
                    models.TextField(
                        choices=[
                            ("error", "Error"),
                            ("timeout", "Timeout"),
                            ("lost", "Lost"),
                            ("canceled", "Canceled"),
                            ("operator", "Operator"),
                        ],
                        null=True,
                    ),
                ),
                (
                    "wish",
                    models.TextField(
                        choices=[
                            ("cancel", "Cancel"),
                            ("timeout", "Timeout"),
                            ("terminate", "Terminate"),
                            ("reset", "Reset"),
                        ],
                        help_text="Why it is stopping.",
                        null=True,
                    ),
                ),
                ("traceback", models.TextField(null=True)),
                (
                    "generation",
                    models.IntegerField(db_default=0, help_text="Rises when cached replays must be thrown away."),
                ),
                ("position", models.IntegerField(db_default=0, help_text="How many messages have been delivered.")),
                ("step_count", models.IntegerField(db_default=0)),
                (
                    "messages_forgotten",
                    models.BigIntegerField(db_default=0, help_text="Signals and updates before a restart."),
                ),
                (
                    "failed_at",
                    models.IntegerField(help_text="The position from which a retry takes the history back.", null=True),
                ),
                ("accepting", models.BooleanField(db_default=False)),
                ("refreshing", models.BooleanField(db_default=False)),
                ("reset_to", models.IntegerField(null=True)),
                (
                    "reopened",
                    models.JSONField(
                        db_default=[], help_text="Positions at which a forgotten step may be begun again."
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="child_%(class)s",
                        to="orchestrator.process",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "processes",
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("number", models.IntegerField()),
                ("kind", models.TextField()),
                ("identity", models.TextField()),
                ("name", models.TextField()),
                (
                    "branch",
                    models.TextField(
                        help_text="Such as 2.1: the first branch of the second branch. Empty in the main one."
                    ),
                ),
                ("position", models.IntegerField(help_text="Of the message whose delivery began it.")),
                ("turn", models.IntegerField(help_text="Its order among the steps that this delivery began.")),
                (
                    "trouble",
                    models.IntegerField(
                        help_text="The position of the last failure that its branch had seen.", null=True
                    ),
                ),
                ("state", models.TextField(help_text="Open until its outcome has been delivered.")),
                ("stopping", models.BooleanField(db_default=False)),
                (
                    "parked",
                    models.BooleanField(
                        db_default=False, help_text="It is not begun yet or, for a hold, not had again yet."
                    ),
                ),
                (
                    "excused",
                    models.BooleanField(
                        db_default=False, help_text="It is no reason for a stall if it goes unreached."
                    ),
                ),
                ("value", models.TextField(null=True)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("task", models.TextField(help_text="The name of its task or process.", null=True)),
                (
                    "target_id",
                    models.UUIDField(help_text="Its own id, unless its key made it share other work.", null=True),
                ),
                ("due_at", models.DateTimeField(null=True)),
                (
                    "moved",
                    models.BooleanField(
                        db_default=False, help_text="An operator set the deadline, so a refresh keeps it."
                    ),
                ),
                ("holds", models.JSONField(help_text="The holds that cannot end before it does, outermost first.")),
                ("in_hold", models.BooleanField(help_text="It waits in a line while something is held for it.")),
                ("ticket", models.BigIntegerField(help_text="A hold's, until it is released.", null=True)),
                ("resource_keys", models.JSONField(help_text="A hold's, for search.", null=True)),
                ("place", models.BigIntegerField(null=True)),
                ("released_at", models.DateTimeField(null=True)),
                (
                    "process",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="step_set",
                        to="orchestrator.process",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.TextField(help_text="start, outcome, signal, update, cancel or regained")),
                ("state", models.TextField(db_default="new", help_text="new, delivered or dropped")),
                (
                    "seen",
                    models.BooleanField(db_default=False, help_text="A decider knows of it, so no sweeper needs to."),
                ),
                ("position", models.IntegerField(null=True)),
                ("sent_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("delivered_at", models.DateTimeField(null=True)),
                (
                    "name",
                    models.TextField(help_text="Of a signal or update. For an outcome, the id of the work that ended."),
                ),
                ("payload", models.TextField(null=True)),
                ("outcome", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("error_type", models.TextField(null=True)),
                ("error_reason", models.TextField(null=True)),
                ("key", models.UUIDField(null=True)),
                ("ordinal", models.BigIntegerField(help_text="Counts a process's signals and updates.", null=True)),
                ("reply", models.TextField(null=True)),
                (
                    "process",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="message_set",
                        to="orchestrator.process",
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="orchestrator.step",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                (
                    "id",
                    models.UUIDField(
                        default=orchestrator.definitions.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("stalled", "Stalled"),
                            ("stopping", "Stopping"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                        ]
                    ),
                ),
                ("arguments", models.TextField(default="{}")),
                ("labels", models.JSONField(default=dict)),
                (
                    "place",
                    models.BigIntegerField(
                        help_text="Inside a hold, the place at which it stands in every line.", null=True
                    ),
                ),
                (
                    "inherited",
                    models.TextField(
                        default="{}", help_text="JSON: for each resource held around it, that hold and its mode."
                    ),
                ),
                ("key", models.TextField(null=True)),
                ("key_scope", models.TextField(default="stored")),
                ("key_digest", models.UUIDField(help_text="Set for as long as the key is taken.", null=True)),
                ("created_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("due_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("total_timeout", models.FloatField(null=True)),
                ("deadline", models.DateTimeField(help_text="When the total timeout runs out.", null=True)),
                ("trace", models.TextField(help_text="JSON: the OpenTelemetry context of its enqueue.", null=True)),
                ("result", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("error_type", models.TextField(null=True)),
                (
                    "error_reason",
                    models.TextField(
                        choices=[
                            ("error", "Error"),
                            ("timeout", "Timeout"),
                            ("lost", "Lost"),
                            ("canceled", "Canceled"),
                            ("operator", "Operator"),
                        ],
                        null=True,
                    ),
                ),
                ("queue", models.TextField(default="default")),
                ("priority", models.SmallIntegerField(default=0)),
                (
                    "resources",
                    models.TextField(default="{}", help_text="JSON: each name, and whether it is exclusive."),
                ),
                ("resource_keys", models.JSONField(help_text="For search.", null=True)),
                ("limits", models.JSONField(help_text="By each limit's key, its number of slots.", null=True)),
                ("rates", models.JSONField(help_text="By each rate's key, its starts and its period.", null=True)),
                (
                    "throttles",
                    models.TextField(help_text="JSON: the limits and rates by name, for display.", null=True),
                ),
                ("retries", models.IntegerField(default=0)),
                ("backoff", models.FloatField(default=1)),
                ("keep_place", models.BooleanField(default=True)),
                ("crash_retries", models.IntegerField(default=2)),
                ("timeout", models.FloatField(null=True)),
                ("heartbeat_timeout", models.FloatField(null=True)),
                ("atomic", models.BooleanField(default=False)),
                (
                    "joined_at",
                    models.DateTimeField(help_text="When it joined the line, before its first start.", null=True),
                ),
                ("ticket", models.BigIntegerField(help_text="Its ticket, while it is in the line.", null=True)),
                ("fence", models.BigIntegerField(help_text="Its attempt, while one runs.", null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("failures", models.IntegerField(db_default=0)),
                ("crashes", models.IntegerField(db_default=0)),
                (
                    "resting_for",
                    models.TextField(choices=[("retry", "retry"), ("poll", "poll"), ("rate", "rate")], null=True),
                ),
                (
                    "wish",
                    models.TextField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("stalled", "Stalled"),
                            ("stopping", "Stopping"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("canceled", "Canceled"),
                        ],
                        help_text="The state that it gets once its body has stopped.",
                        null=True,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="child_%(class)s",
                        to="orchestrator.process",
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("view_task", "Can view tasks and processes"),
                    ("operate", "Can start and operate on tasks and processes"),
                ],
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.AddField(
            model_name="attempt",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="attempt_set",
                to="orchestrator.task",
            ),
        ),
        migrations.CreateModel(
            name="Ticket",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("place", models.BigIntegerField()),
                ("owner_id", models.UUIDField()),
                ("label", models.TextField(help_text="The name that a worker must know in order to start it.")),
                ("queue", models.TextField()),
                ("priority", models.SmallIntegerField()),
                ("limits", models.JSONField(null=True)),
                ("holding", models.BooleanField(db_default=False)),
                (
                    "ready_at",
                    models.DateTimeField(
                        help_text="For a holder between attempts, when the next may start.", null=True
                    ),
                ),
                ("synced", models.BooleanField(db_default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
                "indexes": [
                    models.Index(condition=models.Q(("synced", False)), fields=["number"], name="orch_ticket_unsynced")
                ],
            },
        ),
        migrations.CreateModel(
            name="Holding",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "ticket", "resource", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("resource", models.BigIntegerField()),
                ("slot", models.BigIntegerField(null=True)),
                (
                    "ticket",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="holdings",
                        to="orchestrator.ticket",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "ticket", "resource", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("resource", models.BigIntegerField()),
                ("place", models.BigIntegerField()),
                ("exclusive", models.BooleanField()),
                (
                    "ticket",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="claims",
                        to="orchestrator.ticket",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        migrations.AddField(
            model_name="attempt",
            name="worker",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="orchestrator.worker",
            ),
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("orchestrator.worker",),
        ),
        migrations.CreateModel(
            name="Resource",
            fields=[],
            options={
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("orchestrator.worker",),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(fields=["state", "id"], name="orch_process_state"),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(fields=["name", "id"], name="orch_process_name"),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(condition=models.Q(("key__isnull", False)), fields=["key"], name="orch_process_by_key"),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)), fields=["finished_at"], name="orch_process_finished"
            ),
        ),
        migrations.AddIndex(
            model_name="process",
            index=orchestrator.models.base.Contains(
                condition=models.Q(("labels", {}), _negated=True), fields=["labels"], name="orch_process_labels"
            ),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)), fields=["parent"], name="orch_process_parent"
            ),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(
                condition=models.Q(("deadline__isnull", False), ("finished_at__isnull", True)),
                fields=["deadline"],
                name="orch_process_deadline",
            ),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False), ("state__in", ("scheduled", "running", "stopping"))),
                fields=["due_at", "id"],
                name="orch_process_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="process",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key_digest__isnull", False)),
                fields=("key_digest",),
                name="orchestrator_process_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="process",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(
                            models.Q(("state__in", ("completed", "failed", "canceled"))), models.BooleanField()
                        ),
                        models.ExpressionWrapper(models.Q(("finished_at__isnull", False)), models.BooleanField()),
                    )
                ),
                name="orchestrator_process_finished_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="process",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "waiting"), _negated=True),
                    models.Q(
                        models.Q(("wish", None), models.Q(("state", "stopping"), _negated=True)),
                        models.Q(("state__in", ("stopping", "stalled")), ("wish__isnull", False)),
                        _connector="OR",
                    ),
                ),
                name="orchestrator_process_state_is_whole",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("state", "open"), ("target_id__isnull", False)),
                fields=["target_id"],
                name="orch_step_target",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("state", "open")), fields=["process", "due_at"], name="orch_step_open"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(models.Q(("state", "open"), ("parked", True), _connector="OR"), ("in_hold", True)),
                fields=["id"],
                name="orch_step_in_hold",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=orchestrator.models.base.Contains(
                condition=models.Q(("resource_keys__isnull", False)),
                fields=["resource_keys"],
                name="orch_step_resources",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(condition=models.Q(("kind", "changed")), fields=["name"], name="orch_step_marker"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("process", "number"), name="orchestrator_step_number"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("state", "new"), models.Q(("kind", "signal"), _negated=True)),
                fields=["process", "id"],
                name="orch_message_inbox",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("state", "new"), ("kind", "signal")),
                fields=["process", "name", "id"],
                name="orch_message_unread",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("seen", False)), fields=["process", "id"], name="orch_message_unseen"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("ordinal__isnull", False)),
                fields=["process", "ordinal"],
                name="orch_message_ordinal",
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(fields=("process", "position"), name="orchestrator_message_position"),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key__isnull", False)), fields=("process", "key"), name="orchestrator_message_key"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(models.Q(("state", "delivered")), models.BooleanField()),
                        models.ExpressionWrapper(models.Q(("position__isnull", False)), models.BooleanField()),
                    )
                ),
                name="orchestrator_message_position_when_delivered",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["state", "id"], name="orch_task_state"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["name", "id"], name="orch_task_name"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("key__isnull", False)), fields=["key"], name="orch_task_by_key"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)), fields=["finished_at"], name="orch_task_finished"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=orchestrator.models.base.Contains(
                condition=models.Q(("labels", {}), _negated=True), fields=["labels"], name="orch_task_labels"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)), fields=["parent"], name="orch_task_parent"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("deadline__isnull", False), ("finished_at__isnull", True)),
                fields=["deadline"],
                name="orch_task_deadline",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("state", "scheduled")), fields=["due_at", "id"], name="orch_task_due"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=orchestrator.models.base.Contains(
                condition=models.Q(("resource_keys__isnull", False)),
                fields=["resource_keys"],
                name="orch_task_resources",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key_digest__isnull", False)), fields=("key_digest",), name="orchestrator_task_key"
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(
                            models.Q(("state__in", ("completed", "failed", "canceled"))), models.BooleanField()
                        ),
                        models.ExpressionWrapper(models.Q(("finished_at__isnull", False)), models.BooleanField()),
                    )
                ),
                name="orchestrator_task_finished_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state__in", ("paused", "stalled")), _negated=True),
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(
                            models.Q(("state__in", ("waiting", "running", "stopping"))), models.BooleanField()
                        ),
                        models.ExpressionWrapper(models.Q(("ticket__isnull", False)), models.BooleanField()),
                    ),
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(
                            models.Q(("state__in", ("running", "stopping"))), models.BooleanField()
                        ),
                        models.ExpressionWrapper(models.Q(("fence__isnull", False)), models.BooleanField()),
                    ),
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(models.Q(("state", "stopping")), models.BooleanField()),
                        models.ExpressionWrapper(models.Q(("wish__isnull", False)), models.BooleanField()),
                    ),
                    models.Q(
                        models.Q(("state", "scheduled"), _negated=True), ("due_at__isnull", False), _connector="OR"
                    ),
                ),
                name="orchestrator_task_state_is_whole",
            ),
        ),
        migrations.AddConstraint(
            model_name="holding",
            constraint=orchestrator.models.constraints.NoOverlap(name="orchestrator_holding_no_overlap"),
        ),
        migrations.AddIndex(
            model_name="claim",
            index=models.Index(fields=["resource", "place", "ticket"], name="orch_claim_line"),
        ),
        migrations.AddIndex(
            model_name="claim",
            index=models.Index(
                condition=models.Q(("exclusive", True)),
                fields=["resource", "place", "ticket"],
                name="orch_claim_writers",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True)), fields=["worker"], name="orch_attempt_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("task", "number"), name="orchestrator_attempt_number"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    django.db.models.lookups.Exact(
                        models.ExpressionWrapper(models.Q(("ended_at__isnull", False)), models.BooleanField()),
                        models.ExpressionWrapper(models.Q(("outcome__isnull", False)), models.BooleanField()),
                    )
                ),
                name="orchestrator_attempt_ends_with_outcome",
            ),
        ),
        migrations.RunPython(vacuum_at_a_fixed_count, migrations.RunPython.noop),
    ]
