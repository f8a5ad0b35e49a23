"""Django system checks: what would otherwise go wrong later."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django.conf import settings as django_settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from orchestrator import poolers, redis_address
from orchestrator.conf import settings
from orchestrator.definitions import defaults, registry
from orchestrator.definitions.schedules import Timetable
from orchestrator.runner import middleware

PLACING = "db", "master_name"


def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        return [*essentials(), *_definitions(), *_cautions()]
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="orchestrator.E001")]


def check_deployment(**_: Any) -> Iterator[checks.CheckMessage]:
    with suppress(ImproperlyConfigured):  # `check_settings` tells of that
        if defaults.of_the_project().timeout is None:
            yield checks.Warning(
                "Tasks have no default timeout, so a body that hangs keeps its slot and its resources for ever.",
                "Set ORCHESTRATOR['DEFAULTS'] to something like {'timeout': 600}.",
                id="orchestrator.W004",
            )
        if settings().retention is None:
            yield checks.Warning(
                "Finished work is kept for ever, so the tables grow without end.",
                "Set ORCHESTRATOR['RETENTION'], such as to timedelta(days=30).",
                id="orchestrator.W005",
            )
    for alias in connections:
        if connections[alias].vendor == "postgresql" and poolers.shares_sessions(alias):
            yield checks.Warning(
                f"The database {alias!r} is behind a pooler that shares sessions, such as PgBouncer in transaction "
                "mode. What a body leaves in its session, such as a tenant's setting, can reach other bodies.",
                "Use session mode or a direct connection for workers. Or use only SET LOCAL and other state that "
                "ends with the transaction, and silence this.",
                id="orchestrator.W007",
            )


def essentials() -> Iterator[checks.CheckMessage]:
    """Without these no command can work."""
    alias = settings().database
    middleware.configured()
    defaults.of_the_project()
    if connections[alias].vendor != "postgresql":
        hint = "Use django.db.backends.postgresql, or name another alias in ORCHESTRATOR['DATABASE']."
        yield checks.Error(f"The database {alias!r} is not PostgreSQL.", hint, id="orchestrator.E002")
    if not django_settings.USE_TZ:
        yield checks.Error("The orchestrator needs aware datetimes.", "Set USE_TZ = True.", id="orchestrator.E003")
    if not connections[alias].settings_dict["AUTOCOMMIT"]:
        hint = "Remove AUTOCOMMIT from it, or give the orchestrator an alias of its own."
        yield checks.Error(f"The database {alias!r} has AUTOCOMMIT off.", hint, id="orchestrator.E004")


def _definitions() -> Iterator[checks.CheckMessage]:
    for name, entry in settings().schedules.items():
        try:
            Timetable(name, entry)
        except ValueError as error:
            yield checks.Error(str(error), "Mend it in ORCHESTRATOR['SCHEDULES'].", id="orchestrator.E005")
    for definition in sorted(registry.everything(), key=lambda each: each.name):
        try:
            definition.signature.check_annotations()
        except TypeError as error:
            yield checks.Warning(str(error), "It cannot be enqueued as it is.", id="orchestrator.W001")


def _cautions() -> Iterator[checks.CheckMessage]:
    if find_spec("psycopg2"):
        yield checks.Warning(
            "psycopg2 is installed, but Django uses psycopg 3, which the orchestrator needs.",
            "Change `except psycopg2...`, adapters and OPTIONS to psycopg's, and then uninstall or silence this.",
            id="orchestrator.W006",
        )
    alias = settings().database
    atomic = sorted(each.name for each in registry.everything() if each.with_defaults().atomic)
    if alias != "default" and atomic:
        yield checks.Warning(
            f"atomic=True covers only writes to the database {alias!r}, but is set on {', '.join(atomic)}.",
            "Keep the orchestrator in the database that these tasks write to, or make them safe to repeat.",
            id="orchestrator.W002",
        )
    for name, cache in django_settings.CACHES.items():
        locations = cache.get("LOCATION", "")
        urls = locations.replace(";", ",").split(",") if isinstance(locations, str) else locations
        is_redis = any(server in cache.get("BACKEND", "").lower() for server in ("redis", "valkey"))
        if is_redis and _redis_database(settings().redis_url) in map(_redis_database, urls):
            yield checks.Warning(
                f"The cache {name!r} uses the orchestrator's Redis database, which cache.clear() would empty.",
                "Give one of them another database number.",
                id="orchestrator.W003",
            )


def _redis_database(url: str) -> object:
    try:
        place, _, query = url.partition("?")  # a cache may have options that we refuse
        address = redis_address.parse(f"{place}?{urlencode([each for each in parse_qsl(query) if each[0] in PLACING])}")
    except ValueError:
        return None
    hosts = {(host.replace("127.0.0.1", "localhost"), port) for host, port in address.hosts}
    return address.path, hosts, address.database
