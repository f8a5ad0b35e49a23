"""The definitions that this program has imported, by name and alias."""

import difflib
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules

from orchestrator import conf
from orchestrator.definitions.definition import DJANGO_PREFIX, Definition
from orchestrator.errors import NotFound

EVERY_QUEUE = "*"
"""Among a worker's queues. No queue can have this name."""

_definitions: dict[str, Definition] = {}
_internal: dict[str, Definition] = {}


def register(definition: Definition, *, internal: bool = False) -> None:
    """An internal one can be run, but not started by name."""
    if internal:
        _internal[definition.name] = definition
        return
    for name in definition.names:
        # The same origin comes again when a module is reloaded.
        if name in _definitions and _definitions[name].origin != definition.origin:
            raise ValueError(
                f"{definition.origin} and {_definitions[name].origin} are both named {name!r}. Rename one."
            )
    _definitions.update(dict.fromkeys(definition.names, definition))


def known(name: str) -> Definition | None:
    if name.startswith(DJANGO_PREFIX) and name not in _internal:
        with suppress(ImportError):  # Django's tasks may be in any module, so they are imported when needed
            from orchestrator.definitions.django_tasks import DjangoDefinition

            _internal[name] = DjangoDefinition(name.removeprefix(DJANGO_PREFIX))
    return _definitions.get(name) or _internal.get(name)


def named(name: str) -> Definition:
    if name in _definitions:
        return _definitions[name]
    if not _definitions:
        raise NotFound(f"Nothing is named {name!r}: no `tasks` module defines a task. Is this the right folder?")
    close = difflib.get_close_matches(name, _definitions, 3, cutoff=0.4) or sorted(_definitions)[:5]
    raise NotFound(f"Nothing is named {name!r}. Did you mean {' or '.join(close)}?")


def is_bundled_site() -> bool:
    return bool(getattr(settings, "ORCHESTRATOR_BUNDLED_SITE", False))


def discover() -> None:
    """Import each installed app's `tasks` module, the top-level one if the bundled site is in use, and IMPORTS."""
    autodiscover_modules("tasks")
    if is_bundled_site() and find_spec("tasks"):
        import_module("tasks")
    for name in conf.imports():
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # the module is there, and lacks something itself
                raise
            raise ImproperlyConfigured(
                f"ORCHESTRATOR['IMPORTS'] has {name!r}, which is no module's dotted name."
            ) from None


def everything() -> set[Definition]:
    return set(_definitions.values())


def names() -> list[str]:
    return sorted([*_definitions, *_internal])


def queues() -> list[str]:
    aliases = getattr(settings, "TASKS", {}).values()
    backends = [each for each in aliases if str(each.get("BACKEND")).startswith("orchestrator.")]
    of_django = (queue for backend in backends for queue in backend.get("QUEUES", ["default"]) or [EVERY_QUEUE])
    return sorted({"default", *of_django, *(definition.with_defaults().queue for definition in _definitions.values())})
