"""`orchestrator adopt-files`."""

from argparse import Namespace

from orchestrator.cli.terminal import Refusal
from orchestrator.engine import copies
from orchestrator.errors import OrchestratorError
from orchestrator.store import database


def main(arguments: Namespace) -> None:
    if not arguments.yes:
        raise Refusal("Files that only another copy of the database refers to would be deleted. Add --yes to go ahead.")
    try:
        count = copies.adopt()
    except (OrchestratorError, *database.OUTAGES):
        raise
    except Exception as error:  # each storage has errors of its own
        raise Refusal(f"PAYLOAD_STORAGE cannot be used: {error}") from None
    print(f"The marks of {count:,} others were removed. A copy that still has a scheduler will leave new ones.")
