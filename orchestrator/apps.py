from importlib import import_module
from importlib.resources import files
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections, transaction
from django.db.models.signals import post_migrate

from orchestrator.checks import check_settings
from orchestrator.definitions import registry

SQL_FOLDERS = ("claims", "execution", "processes")


class OrchestratorConfig(AppConfig):
    name = "orchestrator"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        post_migrate.connect(install_functions, sender=self)
        checks.register(check_settings, "orchestrator")
        import_module("orchestrator.operations.bulk")  # which is a task too
        registry.discover()


def install_functions(using: str, **_: Any) -> None:
    """The SQL functions hold no data and follow the code, so every `migrate` replaces them."""
    connection = connections[using]
    if connection.vendor != "postgresql" or "orchestrator_task" not in connection.introspection.table_names():
        return
    with transaction.atomic(using), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('orchestrator functions'))")
        for folder in SQL_FOLDERS:
            for script in sorted((files("orchestrator") / folder / "sql").iterdir(), key=str):
                cursor.execute(script.read_text("utf-8"))
