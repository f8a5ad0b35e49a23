from django.db import migrations, models

from orchestrator.models.live_migrations import LiveMigration

MODELS = "process", "task"


class Migration(LiveMigration):
    dependencies = [
        ("orchestrator", "0012_calls_by_key"),
    ]

    operations = [
        migrations.CreateModel(
            name="RetiredKey",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("digest_key", models.TextField(help_text="In hexadecimal, and sealed under a later key.")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "required_db_vendor": "postgresql",
            },
        ),
        *(migrations.RemoveIndex(model, f"orch_{model}_debounce_key") for model in MODELS),
        *(
            migrations.AddField(
                model, "sealed_debounce_key", models.TextField(help_text="The digest before it was keyed.", null=True)
            )
            for model in MODELS
        ),
    ]
