"""`orchestrator replay` and `orchestrator export`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout, suppress

from orchestrator.api.lookup import parse_id
from orchestrator.cli.filters import selection_of
from orchestrator.cli.terminal import cell, print_json
from orchestrator.diagnosis import replaying
from orchestrator.errors import NotFound
from orchestrator.models import Process
from orchestrator.operations.selection import PAGE, pages_of
from orchestrator.processes.replay import runaways
from orchestrator.store import database


def main(arguments: Namespace) -> int:
    selection = selection_of(arguments)
    rows = selection.of(Process)
    replayed, stalling = 0, []
    for page in pages_of(rows if selection.ids or selection.states else rows.filter(finished_at=None), PAGE):
        for id, name, state in Process.objects.filter(id__in=page).order_by("id").values_list("id", "name", "state"):
            # Read-only, since a function that is given to p.once may use the database.
            with suppress(NotFound), redirect_stdout(sys.stderr), database.atomic():
                database.execute_together("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY", [])
                if error := replaying.would_stall(id, runaways.in_main_thread):
                    stalling.append({"id": id, "name": name, "state": state, "error": error})
                replayed += 1
    if arguments.json:
        print_json({"replayed": replayed, "would_stall": stalling})
    else:
        for each in stalling:
            print(cell(f"{each['name']} {each['id']} ({each['state']}): {each['error']}"))
        print(f"{replayed:,} replayed, {len(stalling):,} would stall.")
    return int(bool(stalling))


def export(arguments: Namespace) -> None:
    sys.stdout.writelines(replaying.export(parse_id(arguments.id)))
