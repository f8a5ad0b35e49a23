#!/usr/bin/env python
import os
import sys

from django.core.management import execute_from_command_line

from orchestrator import cli

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", cli.BUNDLED_SITE)
    if sys.argv[1:2] == ["orchestrator"]:
        cli.main(sys.argv[2:])  # `run` and `dev` must start the local stack before Django reads its settings
    else:
        execute_from_command_line(sys.argv)
