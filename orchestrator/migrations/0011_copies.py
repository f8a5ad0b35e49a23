from typing import Any

from django.db import migrations, models

from orchestrator.models.base import Clock
from orchestrator.models.live_migrations import LiveMigration

# A worker of release 2 has renewed its lease on this very server, so this is no copy that is being upgraded apart.
OWN_THE_FILES = """
INSERT INTO orchestrator_incarnation (id) SELECT 'release 2' WHERE NOT EXISTS (
    SELECT FROM orchestrator_era WHERE server <> (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint
        + pg_relation_filenode('orchestrator_era')::bigint)
"""


def own_the_files(apps: Any, schema_editor: Any) -> None:
    if apps.get_model("orchestrator", "Incarnation")._meta.can_migrate(schema_editor.connection):
        schema_editor.execute(OWN_THE_FILES)


class Migration(LiveMigration):
    dependencies = [
        ("orchestrator", "0010_large_values"),
    ]

    operations = [
        migrations.CreateModel(
            name="Incarnation",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("folder", models.TextField(null=True)),
                ("beat", models.BigIntegerField(db_default=0, help_text="Rises here before it does in the storage.")),
                ("seen_at", models.DateTimeField(db_default=Clock(), help_text="When a scheduler first met it.")),
            ],
            options={"abstract": False, "default_permissions": (), "required_db_vendor": "postgresql"},
        ),
        migrations.RunPython(own_the_files, migrations.RunPython.noop),
    ]
