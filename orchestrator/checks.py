"""Django system checks: what would otherwise go wrong later."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings as django_settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from orchestrator.conf import settings


def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        return list(_problems())
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="orchestrator.E001")]


def _problems() -> Iterator[checks.CheckMessage]:
    alias = settings().database
    if connections[alias].vendor != "postgresql":
        hint = "Use django.db.backends.postgresql, or name another alias in ORCHESTRATOR['DATABASE']."
        yield checks.Error(f"The database {alias!r} is not PostgreSQL.", hint, id="orchestrator.E002")
    if not django_settings.USE_TZ:
        yield checks.Error("The orchestrator needs aware datetimes.", "Set USE_TZ = True.", id="orchestrator.E003")
