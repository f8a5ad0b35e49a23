"""Django's classes or the backport's, which have the same members."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from packaging.version import Version

_package = "django.tasks" if find_spec("django.tasks") else "django_tasks"

if _package == "django_tasks" and Version(installed := version("django-tasks")) < Version("0.12"):
    raise ImproperlyConfigured(f"The orchestrator's backend needs django-tasks 0.12 or later, not {installed}.")

base: Any = import_module(f"{_package}.base")
signals: Any = import_module(f"{_package}.signals")
exceptions: Any = import_module(f"{_package}.exceptions")
BaseTaskBackend: Any = import_module(f"{_package}.backends.base").BaseTaskBackend
normalize_json: Any = import_module(
    "django.utils.json" if _package == "django.tasks" else "django_tasks.utils"
).normalize_json
