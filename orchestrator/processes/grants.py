"""A hold's life in the line: it joins, is granted, and is released."""

import json
from collections.abc import Collection
from uuid import UUID

from django.db.models import QuerySet

import locking
from orchestrator import database, sql
from orchestrator.claims import line, repair
from orchestrator.claims.doorbells import CONTROL
from orchestrator.definitions.limits import LONGEST_DURATION
from orchestrator.models import Step
from orchestrator.models.base import Clock
from orchestrator.models.line import resource_key
from orchestrator.processes.history import Snapshot
from orchestrator.processes.records import Plan, Record
from orchestrator.redis_link import link


def describe(plan: Plan) -> str:
    """What a hold's row keeps, in order to join the line now or again."""
    return json.dumps({"resources": json.loads(plan.record.value or "{}"), "inherited": plan.inherited})


def join(step: UUID, description: str, place: int | None) -> None:
    wanted = json.loads(description)
    claims, keys = line.claims_for(**wanted), [resource_key(name) for name in wanted["resources"]]
    number = sql.call("draw")
    sql.call("join", number, place or number, step, "", CONTROL, 0, json.dumps(claims))
    Step.objects.filter(id=step).update(ticket=number, place=place or number, resource_keys=keys)
    database.after_commit(lambda: line.enter([locking.Ticket(number, place or number, claims, CONTROL)]))


def regain(snapshot: Snapshot, hold: Record) -> None:
    step = Step.objects.filter(id=hold.id)
    step.update(parked=not hold.open)
    outer = places_of(hold.holds[:1]).values()
    join(UUID(hold.id), step.values_list("value", flat=True).get() or "", snapshot.place or next(iter(outer), None))


def places_of(holds: Collection[str]) -> dict[str, int | None]:
    return (
        {str(id): place for id, place in Step.objects.filter(id__in=holds).values_list("id", "place")} if holds else {}
    )


def grant(number: int) -> UUID | None:
    """Start a picked hold, and return its process, which now has news."""
    answer = sql.call("grant", number)
    match answer["verdict"]:
        case "granted":
            line.put_back(number, holding=True, delay=2 * LONGEST_DURATION)
            return UUID(answer["process"])
        case "gone":
            line.release([number])
        case "refused":
            link().tolerate(lambda: repair.reconcile(answer["blockers"]))
            line.put_back(number, holding=False)
    return None


def release(steps: QuerySet[Step]) -> None:
    held = dict(steps.filter(ticket__isnull=False).select_for_update(no_key=True).values_list("id", "ticket"))
    tickets = [ticket for ticket in held.values() if ticket]
    for ticket in tickets:
        sql.call("leave", ticket)
    if held:
        Step.objects.filter(id__in=held).update(ticket=None, parked=False, released_at=Clock())
        database.after_commit(lambda: line.release(tickets))
