"""The `ORCHESTRATOR` settings dict, checked and with its defaults."""

import json
from datetime import timedelta
from functools import cache
from typing import Annotated, Any

from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import connections
from django.dispatch import receiver
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from orchestrator import redis_address


def _as_seconds(value: object) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _from_json(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else value.replace(",", " ").split()


def _check_redis_url(url: str) -> str:
    redis_address.parse(url)
    return url


Seconds = Annotated[float, BeforeValidator(_as_seconds), Field(allow_inf_nan=False)]
Key = Annotated[str, StringConstraints(strip_whitespace=True, min_length=32)]


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=str.upper, extra="forbid", frozen=True)

    redis_url: Annotated[str, AfterValidator(_check_redis_url)]
    key_prefix: str = ""
    database: str = "default"
    lease: Seconds = Field(60, ge=1)
    stop_grace: Seconds = Field(10, ge=0)
    sweep_interval: Seconds = Field(1, gt=0)
    lock_time_to_try: Seconds = Field(0.5, ge=0)
    decision_timeout: Seconds = Field(10, gt=0)
    finalizer_timeout: Seconds = Field(2, ge=0)
    retention: Annotated[Seconds, Field(ge=0)] | None = None
    record_retention: Annotated[Seconds, Field(ge=0)] | None = None
    metrics_token: str = ""
    encryption_keys: Annotated[tuple[Key, ...], BeforeValidator(_as_list), Field(repr=False)] = ()
    payload_storage: str | None = None
    imports: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    middleware: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    defaults: Annotated[dict[str, Any], BeforeValidator(_from_json)] = {}
    # Each entry is checked by itself, so that a bad one harms no other.
    schedules: Annotated[dict[str, Any], BeforeValidator(_from_json)] = {}

    @property
    def prefix(self) -> str:
        """Starts every Redis key. By default it keeps projects, and a project and its tests, apart."""
        return f"{self.key_prefix or 'orchestrator:' + connections.settings[self.database]['NAME']}:"


@cache
def settings() -> Settings:
    try:
        checked = Settings.model_validate(getattr(django_settings, "ORCHESTRATOR", {}))
    except ValidationError as error:
        # Values stay out of the message, since a URL can hold a password.
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        known = ", ".join(name.upper() for name in Settings.model_fields)
        raise ImproperlyConfigured(f"Bad ORCHESTRATOR setting. {problems}. The entries are {known}.") from None
    if checked.database not in connections:
        raise ImproperlyConfigured(f"ORCHESTRATOR['DATABASE'] is {checked.database!r}, which is not in DATABASES.")
    if checked.payload_storage not in (None, *django_settings.STORAGES):
        alias = checked.payload_storage
        raise ImproperlyConfigured(f"ORCHESTRATOR['PAYLOAD_STORAGE'] is {alias!r}, which is not in STORAGES.")
    return checked


def imports() -> tuple[str, ...]:
    """They load with the apps. A bad setting must not stop that, since the system checks report it better."""
    try:
        return settings().imports
    except ImproperlyConfigured:
        return ()


@receiver(setting_changed)
def _forget_settings(setting: str, **_: Any) -> None:
    if setting == "ORCHESTRATOR":
        settings.cache_clear()
