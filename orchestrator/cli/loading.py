"""Sets Django up, which imports the user's tasks."""

import sysconfig
import traceback
from pathlib import Path

import django
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from orchestrator.checks import essentials
from orchestrator.cli.terminal import Refusal

LIBRARIES = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]))


def set_django_up() -> None:
    """A mistake in the user's code is shown with the user's own lines only."""
    try:
        if not apps.ready:
            django.setup()
    except ImproperlyConfigured:
        raise
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(LIBRARIES)]
        lines = traceback.format_list(own)
        text = "".join([*lines, *traceback.format_exception_only(error)]).rstrip()
        raise Refusal(f"The settings or the tasks cannot be loaded:\n{text}") from None
    for problem in essentials():
        raise Refusal(f"{problem.msg} {problem.hint}")
