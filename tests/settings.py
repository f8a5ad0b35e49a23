"""The bundled site, plus an app with tasks and tables for the tests. conftest.py fills in the servers."""

import os
import secrets

from psycopg import IsolationLevel

os.environ.setdefault("DATABASE_URL", "postgres://%2Fnonexistent/orchestrator")
os.environ.setdefault("REDIS_URL", "unix:///nonexistent")
os.environ.setdefault("SECRET_KEY", secrets.token_hex())

from orchestrator.site.settings import *  # noqa: F403

INSTALLED_APPS = [*INSTALLED_APPS, "tests.app"]  # noqa: F405
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if os.environ.get("TEST_DATABASE_OPTIONS"):
    DATABASES["default"]["OPTIONS"].update(pool=True, isolation_level=IsolationLevel.REPEATABLE_READ)  # noqa: F405

TASKS = {"default": {"BACKEND": "orchestrator.backend.OrchestratorBackend", "QUEUES": ["default", "mail"]}}
if os.environ.get("TEST_TRACING"):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())

if os.environ.get("TEST_OWN_SET_UP"):
    DATABASES["default"]["OPTIONS"].update(application_name="shop", options="-c work_mem=5MB", assume_role="shop")  # noqa: F405
    DATABASES["other"] = {**DATABASES["default"], "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}  # noqa: F405
    DATABASES["lite"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["TEST_JOURNAL"] + "/lite"}  # noqa: F405

if os.environ.get("TEST_EVERY_QUEUE"):
    TASKS["default"]["QUEUES"] = []

if os.environ.get("TEST_SENTRY"):
    from tests.support.sentry import start_sentry

    start_sentry(with_logging=os.environ["TEST_SENTRY"] == "with logging")

if os.environ.get("TEST_LOADS"):
    from tests.support import loaded_project

    for part in os.environ["TEST_LOADS"].split():
        getattr(loaded_project, part)()
