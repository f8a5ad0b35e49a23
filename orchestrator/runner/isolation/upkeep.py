"""Tells a library's own upkeep, such as a poller or an exporter, from a thread that does a body's work."""

import sys
import threading
from pathlib import PurePath

from orchestrator.patches.threads import frames_of, function_of

OURS = {*sys.stdlib_module_names, "orchestrator"}


def is_started_as_upkeep(thread: threading.Thread, project: str) -> bool:
    """A daemon thread, on which an installed library starts a function of its own. `project` is the body's module."""
    package = _package_of(getattr(function_of(thread), "__module__", None))
    if not (thread.daemon and _is_a_library(package, project)):
        return False
    return any(_package_of(each.f_globals.get("__name__")) == package for each in frames_of(threading.current_thread()))


def runs_the_projects_code(thread: threading.Thread, project: str) -> bool:
    packages = {_package_of(each.f_globals.get("__name__")) for each in frames_of(thread)}
    return not all(_is_a_library(package, project) for package in packages - OURS)


def _is_a_library(package: str, project: str) -> bool:
    module = sys.modules.get(package)
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return package != _package_of(project) and not {"site-packages", "dist-packages"}.isdisjoint(PurePath(place).parts)


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]
