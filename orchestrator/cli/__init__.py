"""The `orchestrator` command. Each command's module is imported only when it runs, since most need Django."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from django.core.exceptions import ImproperlyConfigured

from orchestrator.cli.arguments import add_commands
from orchestrator.cli.loading import set_django_up
from orchestrator.cli.terminal import Refusal, complain
from orchestrator.errors import OrchestratorError
from orchestrator.store import database

__all__ = ["BUNDLED_SITE", "DESCRIPTION", "add_commands", "execute", "main"]

BUNDLED_SITE = "orchestrator.site.settings"
DESCRIPTION = "Run and operate durable tasks and processes."
SET_DJANGO_UP_THEMSELVES = ("run", "dev", "ticks")
SERVE_THEMSELVES = (*SET_DJANGO_UP_THEMSELVES, "worker", "scheduler", "web", "flower", "migrate")
"""These watch their own waits for PostgreSQL, or have none."""


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser("orchestrator", description=DESCRIPTION)
    parser.add_argument("--version", action="version", version=version("django-celery-orchestrator"))
    add_commands(parser)
    arguments = parser.parse_args(argv)
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        os.environ["DJANGO_SETTINGS_MODULE"] = BUNDLED_SITE
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    execute(arguments)


def execute(arguments: Namespace) -> None:
    module, _, function = arguments.handler.partition(":")
    try:
        if arguments.command not in SET_DJANGO_UP_THEMSELVES:
            set_django_up()
        with database.explained(is_watched=arguments.command not in SERVE_THEMSELVES):
            status = getattr(import_module(f"orchestrator.cli.{module}"), function)(arguments)
    except (Refusal, OrchestratorError, ImproperlyConfigured) as error:
        complain(str(error))
        status = 1
    except BrokenPipeError:  # as in `orchestrator list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)
