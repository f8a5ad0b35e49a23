from django.db import migrations, models

from orchestrator.models.live_migrations import AddIndexLive


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("orchestrator", "0011_copies"),
    ]

    operations = [
        AddIndexLive(
            model,
            models.Index(
                condition=models.Q(("debounce_key__isnull", False), ("finished_at", None)),
                fields=["debounce_key", "debounce", "id"],
                name=f"orch_{model}_calls",
            ),
        )
        for model in ("process", "task")
    ]
