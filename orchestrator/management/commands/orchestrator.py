from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.management.base import BaseCommand

from orchestrator import cli


class Command(BaseCommand):
    help = cli.DESCRIPTION
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        cli.add_commands(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        cli.execute(Namespace(**options))
