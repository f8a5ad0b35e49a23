"""The operations by name, for the faces that choose one at run time."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import Error, OperationalError, transaction

from orchestrator.conf import settings
from orchestrator.definitions import payloads
from orchestrator.definitions.limits import check_stored_name
from orchestrator.definitions.typed import spell_duration, spell_moment
from orchestrator.engine.halving import Halves, is_lock_wait, is_outage
from orchestrator.errors import InvalidState, NotFound
from orchestrator.models import Process, Task, Work
from orchestrator.operations import foresight, processes, purge, tasks, timers
from orchestrator.operations.record import By, Effect, refusal
from orchestrator.operations.selection import still_matching
from orchestrator.store import database

ACTIONS: dict[str, dict[type[Work], Callable[..., str | Effect | None]]] = {
    "cancel": {Task: tasks.cancel, Process: processes.cancel},
    "retry": {Task: tasks.retry, Process: processes.retry},
    "change": {Task: tasks.change},
    "complete": {Task: tasks.complete},
    "fail": {Task: tasks.fail},
    "signal": {Process: foresight.signal},
    "withdraw": {Process: processes.withdraw},
    "move-timer": {Process: processes.move_timer},
    "refresh": {Process: foresight.refresh},
    "pause": {Process: processes.pause},
    "resume": {Process: foresight.resume},
    "reset": {Process: foresight.reset},
    "terminate": {Process: processes.terminate},
    "purge": {Task: partial(purge.purge, Task), Process: partial(purge.purge, Process)},
}
MOMENTS = "at", "run_after"
DURATIONS = "after_start", "timeout", "heartbeat_timeout", "total_timeout"
LOCK_WAIT, LOCK_WAIT_IN_BULK = 5.0, 0.25
LOCKED = "An open transaction has it locked. Try again when that has ended."
MOVED_ON = "It no longer matches the filter."


def apply_if_matching(
    action: str,
    model: type[Work],
    ids: list[UUID],
    by: By,
    options: Mapping[str, Any],
    still: Mapping[str, Any],
    lock_wait: float = LOCK_WAIT,
) -> list[Effect]:
    """Locks the targets, and acts on those that meet the conditions `still`.

    A refusal changes nothing, and stops no other. `options` are plain JSON, with moments as ISO 8601 text.
    """
    with database.explained(), database.atomic():
        database.limit_lock_waits(lock_wait)
        busy = _lock(model, ids)
        matching = still_matching(model, [id for id in ids if id not in busy], still)
        effects = _apply(action, model, matching, by, options)
    return effects + [refusal(id, LOCKED if id in busy else MOVED_ON) for id in sorted(set(ids).difference(matching))]


def apply_to_one(action: str, model: type[Work], id: UUID, by: By, options: Mapping[str, Any]) -> Effect:
    """Raises its refusal."""
    if model not in ACTIONS[action]:
        raise InvalidState(f"A {model._meta.verbose_name} has no {action}.")
    note = ACTIONS[action][model](id, by, **_decode(options))
    return note if isinstance(note, Effect) else Effect(id, True, note or "")


def try_out(
    action: str, model: type[Work], ids: list[UUID], options: Mapping[str, Any], still: Mapping[str, Any]
) -> list[Effect]:
    """The real thing, rolled back. So a preview cannot differ from the operation."""
    with database.atomic():
        effects = apply_if_matching(action, model, ids, By(), options, still, LOCK_WAIT_IN_BULK)
        transaction.set_rollback(True, using=settings().database)
    return effects


def in_general(note: str) -> str:
    """A note without the id of its target, so that like ones can be counted together."""
    return re.sub(r" ?\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "", note)


def check(action: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses options that no target could take, and gives the rest the form that `apply` wants."""
    if action == "move-timer":
        timers.check_move(options.get("at"), options.get("after_start"))
    elif action == "change":
        tasks.check_changes(options)
    for name in {"timer", "step", "name", "key"}.intersection(options):
        check_stored_name(f"`{name}`", options[name])
    for name in {"payload", "result"}.intersection(options):
        payloads.dump(f"`{name}`", options[name])
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in options.items()}


def in_words(options: Mapping[str, Any]) -> list[str]:
    """How the durations and moments among the options were read."""
    return [
        f"{name.replace('_', ' ')}: {spell_moment(value) if isinstance(value, datetime) else spell_duration(value)}"
        for name, value in _decode(options).items()
        if name in (*MOMENTS, *DURATIONS) and value is not None
    ]


def _lock(model: type[Work], ids: list[UUID]) -> set[UUID]:
    """Returns those that another transaction keeps locked."""
    rows = model.objects.filter(id__in=ids).order_by("id").values_list("id", flat=True)
    try:
        with database.atomic():
            list(rows.select_for_update(no_key=True))
        return set()
    except OperationalError as error:
        if not is_lock_wait(error):
            raise
    taken = set(rows.select_for_update(no_key=True, skip_locked=True))
    return set(rows) - taken


def _apply(action: str, model: type[Work], ids: list[UUID], by: By, options: Mapping[str, Any]) -> list[Effect]:
    effects: list[Effect] = []
    if (action, model) == ("move-timer", Process):
        halves = Halves[UUID](lambda id, error: effects.append(_refusal_for(id, error)), ids)
        halves.work(lambda some: effects.extend(timers.move_timers(some, by, **_decode(options))))
        return effects
    for id in ids:
        try:
            effects.append(apply_to_one(action, model, id, by, options))  # which has a savepoint of its own
        except (InvalidState, NotFound, TypeError, ValueError) as error:
            effects.append(refusal(id, str(error)))
        except Error as error:
            effects.append(_refusal_for(id, error))
    return effects


def _refusal_for(id: UUID, error: Exception) -> Effect:
    """Raises an outage or a wrong option, which is no fault of this target's."""
    if not isinstance(error, Error) or is_outage(error):
        raise error
    return refusal(id, LOCKED if is_lock_wait(error) else str(error).strip().partition("\n")[0])


def _decode(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: datetime.fromisoformat(value) if name in MOMENTS and isinstance(value, str) else value
        for name, value in options.items()
    }
