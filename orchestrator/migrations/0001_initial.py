import django.db.models.deletion
from django.db import migrations, models

import orchestrator.models.base
import orchestrator.models.line
import orchestrator.models.work


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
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
                ("at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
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
                ("swept_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("queues", models.JSONField()),
                ("slots", models.IntegerField()),
                ("draining", models.BooleanField(default=False)),
                ("started_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Process",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                (
                    "id",
                    models.UUIDField(
                        default=orchestrator.models.work.new_id, editable=False, primary_key=True, serialize=False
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
                ("key", models.TextField(null=True)),
                ("key_scope", models.TextField(default="stored")),
                ("key_digest", models.UUIDField(help_text="Set for as long as the key is taken.", null=True)),
                ("created_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("due_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("total_timeout", models.FloatField(null=True)),
                ("deadline", models.DateTimeField(help_text="When the total timeout runs out.", null=True)),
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
                ("generation", models.IntegerField(default=0, help_text="Rises when the history is rewritten.")),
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
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("version", models.BigIntegerField(default=0, editable=False)),
                (
                    "id",
                    models.UUIDField(
                        default=orchestrator.models.work.new_id, editable=False, primary_key=True, serialize=False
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
                ("key", models.TextField(null=True)),
                ("key_scope", models.TextField(default="stored")),
                ("key_digest", models.UUIDField(help_text="Set for as long as the key is taken.", null=True)),
                ("created_at", models.DateTimeField(db_default=orchestrator.models.base.Clock())),
                ("due_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("total_timeout", models.FloatField(null=True)),
                ("deadline", models.DateTimeField(help_text="When the total timeout runs out.", null=True)),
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
                ("retries", models.IntegerField(default=0)),
                ("backoff", models.FloatField(default=1)),
                ("keep_place", models.BooleanField(default=True)),
                ("crash_retries", models.IntegerField(default=2)),
                ("timeout", models.FloatField(null=True)),
                ("heartbeat_timeout", models.FloatField(null=True)),
                ("atomic", models.BooleanField(default=False)),
                ("ticket", models.BigIntegerField(help_text="Its ticket, while it is in the line.", null=True)),
                ("fence", models.BigIntegerField(help_text="Its attempt, while one runs.", null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("failures", models.IntegerField(db_default=0)),
                ("crashes", models.IntegerField(db_default=0)),
                ("resting_for", models.TextField(choices=[("retry", "retry"), ("poll", "poll")], null=True)),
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
                "abstract": False,
                "default_permissions": ("view",),
            },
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
            },
        ),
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
                ("traceback", models.TextField(null=True)),
                ("heartbeat_at", models.DateTimeField(null=True)),
                ("progress", models.JSONField(help_text="Done, total and message.", null=True)),
                (
                    "task",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="attempt_set",
                        to="orchestrator.task",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="orchestrator.worker",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(fields=["state", "id"], name="orch_process_state"),
        ),
        migrations.AddIndex(
            model_name="process",
            index=models.Index(
                condition=models.Q(("state", "scheduled")), fields=["due_at", "id"], name="orch_process_due"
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
                    models.Q(("state__in", ("completed", "failed", "canceled")), ("finished_at__isnull", False)),
                    models.Q(
                        models.Q(("state__in", ("completed", "failed", "canceled")), _negated=True),
                        models.Q(("finished_at__isnull", False), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="orchestrator_process_finished_when_final",
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["state", "id"], name="orch_task_state"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("state", "scheduled")), fields=["due_at", "id"], name="orch_task_due"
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
                    models.Q(("state__in", ("completed", "failed", "canceled")), ("finished_at__isnull", False)),
                    models.Q(
                        models.Q(("state__in", ("completed", "failed", "canceled")), _negated=True),
                        models.Q(("finished_at__isnull", False), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="orchestrator_task_finished_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("state__in", ("scheduled", "waiting", "running", "stopping", "completed", "failed", "canceled")),
                    models.Q(
                        models.Q(("state__in", ("waiting", "running", "stopping")), ("ticket__isnull", False)),
                        models.Q(
                            models.Q(("state__in", ("waiting", "running", "stopping")), _negated=True),
                            models.Q(("ticket__isnull", False), _negated=True),
                        ),
                        _connector="OR",
                    ),
                    models.Q(
                        models.Q(("state__in", ("running", "stopping")), ("fence__isnull", False)),
                        models.Q(
                            models.Q(("state__in", ("running", "stopping")), _negated=True),
                            models.Q(("fence__isnull", False), _negated=True),
                        ),
                        _connector="OR",
                    ),
                    models.Q(
                        models.Q(("state", "stopping"), ("wish__isnull", False)),
                        models.Q(
                            models.Q(("state", "stopping"), _negated=True),
                            models.Q(("wish__isnull", False), _negated=True),
                        ),
                        _connector="OR",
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
            constraint=orchestrator.models.line.NoOverlap(name="orchestrator_holding_no_overlap"),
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
                    models.Q(("ended_at__isnull", False), ("outcome__isnull", False)),
                    models.Q(
                        models.Q(("ended_at__isnull", False), _negated=True),
                        models.Q(("outcome__isnull", False), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="orchestrator_attempt_ends_with_outcome",
            ),
        ),
        *(
            migrations.RunSQL(
                f"ALTER TABLE orchestrator_{table} SET (autovacuum_vacuum_scale_factor = 0, "
                "autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)",
                migrations.RunSQL.noop,
            )
            # Every start reads past these tables' dead rows, however few they are beside a long backlog.
            for table in ("ticket", "claim", "holding")
        ),
    ]
