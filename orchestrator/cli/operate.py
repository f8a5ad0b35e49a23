"""The commands that change work: on ids at once, or on a filter as a bulk operation."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from orchestrator.api.lookup import parse_id
from orchestrator.api.task_handle import TaskHandle
from orchestrator.cli.filters import selection_of
from orchestrator.cli.run import follow
from orchestrator.cli.terminal import Refusal, cell, complain, console, print_json
from orchestrator.models import Confirmation
from orchestrator.models.base import among
from orchestrator.operations import actions, bulk, confirmations
from orchestrator.operations.bulk import Tally
from orchestrator.operations.record import By, refusal
from orchestrator.operations.selection import Selection, conditions_of, selections_in

RENAMED = {"signal_name": "name", "signal_key": "key"}
LEFT_TO_A_DECISION = ("refresh", "resume")


def main(arguments: Namespace) -> int:
    action, by, selection = arguments.command, By(arguments.reason), selection_of(arguments)
    given = {RENAMED.get(name, name): getattr(arguments, name) for name in arguments.option_names if name in arguments}
    if arguments.preview:
        _as_previewed(arguments, selection, by, given)
        return 0
    try:
        options = actions.check(action, given)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None
    if selection.is_everything:
        raise Refusal(f"Say what to {action}: give ids, or a filter such as --name or --state.")
    if selection.ids and not arguments.dry_run:
        return _on_ids(action, selection, by, options, arguments.json)
    querysets = [rows for rows in selection.querysets() if selection.ids or rows.model in actions.ACTIONS[action]]
    fixed = confirmations.fix_targets(action, querysets, conditions_of([selection]))
    fixed.options = json.dumps(options)
    count = sum(map(len, confirmations.targets_of(fixed).values()))
    if arguments.dry_run:
        _try_out(confirmations.store(fixed), options, arguments.json)
    elif not count:
        _report(Tally(), arguments.json, "changed", {})
    elif arguments.yes:
        _in_bulk(bulk.start(fixed, by, options), arguments.json)
    else:
        raise Refusal(f"{count:,} match. Add --dry-run to see what would happen, or --yes to go ahead.")
    return 0


def _try_out(fixed: Confirmation, options: dict[str, Any], as_json: bool) -> None:
    with console(stderr=True).status("Trying it out") as status:

        def show_and_go_on(tally: Tally) -> bool:
            status.update(f"Trying it out: {tally.applied + tally.refused:,} of {tally.total:,}")
            return True

        tally = bulk.preview(fixed, options, show_and_go_on)
    _report(tally, as_json, "would change", {"dry_run": True, "preview": fixed.id})
    if not as_json:
        for line in (*actions.in_words(options), *tally.changes):
            print(cell(line))
        print(f"For just these, whatever matches by then: --yes --preview {fixed.id}")


def _as_previewed(arguments: Namespace, selection: Selection, by: By, given: dict[str, Any]) -> None:
    fixed = Confirmation.objects.filter(
        id=parse_id(arguments.preview), action=arguments.command, options__isnull=False
    ).first()
    if not (fixed and arguments.yes):
        raise Refusal(f"--preview takes the id from a dry run of {arguments.command} in the last day, and needs --yes.")
    options = json.loads(fixed.options or "")
    for name, value in given.items():
        is_now = isinstance(value, datetime) and abs(value - timezone.now()) < timedelta(minutes=1)  # which moves on
        if name not in options or not (
            is_now or options[name] == (value.isoformat() if isinstance(value, datetime) else value)
        ):
            raise Refusal(f"`{name}` differs from that dry run's. Leave it out, or make a new dry run.")
    if selection != Selection():  # it can only narrow the targets
        among_them = [
            selection.of(model).filter(among("id", ids)) for model, ids in confirmations.targets_of(fixed).items()
        ]
        narrowed = confirmations.fix_targets(arguments.command, among_them, {})
        fixed.tasks, fixed.processes = narrowed.tasks, narrowed.processes
        fixed.still = conditions_of([*selections_in(fixed.still or {}), selection])
    id, _ = confirmations.once(fixed.id, lambda: str(bulk.start(fixed, by, options)))
    _in_bulk(UUID(id), arguments.json)


def _on_ids(action: str, selection: Selection, by: By, options: dict[str, Any], as_json: bool) -> int:
    still = conditions_of([selection])
    effects = [
        each
        for id, model in list(selection)
        for each in actions.apply_if_matching(action, model, [id], by, options, still)
    ]
    matched = {each.id for each in effects}
    effects += [refusal(id, "It does not match the filter.") for id in selection.ids or () if id not in matched]
    if as_json:
        print_json([each._asdict() for each in effects])
    for id, applied, note, changes, is_refused in () if as_json else effects:
        if is_refused:
            complain(note if str(id) in note else f"{id}: {note}")
        elif applied:
            outcome = "asked for" if action in LEFT_TO_A_DECISION else "done"
            print(
                cell(f"{action} {id}: {outcome}{f', and it {note}' if note else ''}"), *map(cell, changes), sep="\n  "
            )
        else:
            print(cell(f"{action} {id}: no change. {note}"))
    return int(any(each.is_refused for each in effects))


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
