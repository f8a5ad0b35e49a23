"""The commands that change work: on ids at once, or on a filter as a bulk operation."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from orchestrator.api.task_handle import TaskHandle
from orchestrator.cli.filters import selection_of
from orchestrator.cli.run import follow
from orchestrator.cli.terminal import Refusal, cell, complain, console, print_json
from orchestrator.operations import actions, bulk
from orchestrator.operations.bulk import Tally
from orchestrator.operations.record import By, Effect
from orchestrator.operations.selection import Selection

RENAMED = {"signal_name": "name", "signal_key": "key"}
LEFT_TO_A_DECISION = ("refresh", "resume")


def main(arguments: Namespace) -> int:
    action, by, selection = arguments.command, By(arguments.reason), selection_of(arguments)
    given = {RENAMED.get(name, name): getattr(arguments, name) for name in arguments.option_names if name in arguments}
    try:
        options = actions.check(action, given)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None
    if selection.is_everything:
        raise Refusal(f"Say what to {action}: give ids, or a filter such as --name or --state.")
    if selection.ids and not arguments.dry_run:
        return _on_ids(action, selection, by, options, arguments.json)

    querysets = [rows for rows in selection.querysets() if selection.ids or rows.model in actions.ACTIONS[action]]
    if arguments.dry_run:
        with console(stderr=True).status("Trying it out") as status:

            def show_and_go_on(tally: Tally) -> bool:
                status.update(f"Trying it out: {tally.applied + tally.refused:,} of {tally.total:,}")
                return True

            tally = bulk.preview(action, querysets, options, show_and_go_on)
        _report(tally, arguments.json, "would change", {"dry_run": True})
    elif not any(rows.exists() for rows in querysets):
        _report(Tally(), arguments.json, "changed", {})
    elif arguments.yes:
        still = {"states": selection.states, "at_step": selection.at_step}
        _in_bulk(bulk.start(action, querysets, by, options, still), arguments.json)
    else:
        count = sum(rows.count() for rows in querysets)
        raise Refusal(f"{count:,} match. Add --dry-run to see what would happen, or --yes to go ahead.")
    return 0


def _on_ids(action: str, selection: Selection, by: By, options: dict[str, Any], as_json: bool) -> int:
    effects = [each for id, model in list(selection) for each in actions.apply(action, model, [id], by, options)]
    matched = {each.id for each in effects}
    effects += [Effect(id, False, "It does not match the filter.") for id in selection.ids or () if id not in matched]
    if as_json:
        print_json([each._asdict() for each in effects])
    for id, applied, note in () if as_json else effects:
        if applied:
            outcome = "asked for" if action in LEFT_TO_A_DECISION else "done"
            print(f"{action} {id}: {outcome}{f', and it {note}' if note else ''}")
        else:
            complain(note if str(id) in note else f"{id}: {note}")
    return int(not all(each.applied for each in effects))


def _in_bulk(id: UUID, as_json: bool) -> None:
    print(
        f"This runs as the task {id}, and goes on if you leave. To stop it: orchestrator cancel {id}", file=sys.stderr
    )
    follow(TaskHandle(id), lambda: None)
    refusals = bulk.refusals_of(id)
    _report(
        bulk.tally_of(id), as_json, "changed", {"id": id, "refused_ids": dict(_as_text(refusals))} if as_json else {}
    )
    for target, note in () if as_json else refusals:
        print(f"refused {target}: {cell(note)}", file=sys.stderr)


def _as_text(refusals: Iterable[tuple[UUID, str]]) -> Iterable[tuple[str, str]]:
    return ((str(id), note) for id, note in refusals)


def _report(tally: Tally, as_json: bool, verb: str, more: dict[str, Any]) -> None:
    if as_json:
        print_json({**vars(tally), **more})
        return
    print(f"{tally.total:,} match.\n{tally.applied:,} {verb}.")
    for note, count in tally.notes.most_common():
        print(f"  {count:,} of them: {cell(note)}")
    print(f"{tally.refused:,} {'would not' if 'would' in verb else 'did not'}.")
    for note, count in tally.refusals.most_common(20):
        print(f"  {count:,} of them: {cell(note)}")
