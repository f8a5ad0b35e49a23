"""The bundled site, plus an app with tasks and tables for the tests. conftest.py fills in the servers."""

import os
import secrets

os.environ.setdefault("DATABASE_URL", "postgres://%2Fnonexistent/orchestrator")
os.environ.setdefault("REDIS_URL", "unix:///nonexistent")
os.environ.setdefault("SECRET_KEY", secrets.token_hex())

from orchestrator.site.settings import *  # noqa: F403

INSTALLED_APPS = [*INSTALLED_APPS, "tests.app"]  # noqa: F405
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
