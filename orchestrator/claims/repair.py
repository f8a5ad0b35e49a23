"""Makes the gate agree with PostgreSQL about some tickets. Raises when Redis is away."""

from collections.abc import Collection

import locking
from orchestrator.models import Claim, Ticket
from orchestrator.models.base import seconds_until
from orchestrator.redis_link import link


def read_tickets(numbers: Collection[int]) -> list[locking.Ticket]:
    """One that ends meanwhile may lack its claims. A join would be quadratic under statistics from an empty line."""
    columns = "number", "place", "queue", "priority", "label", "holding", seconds_until("ready_at"), "limits"
    rows = list(Ticket.objects.filter(number__in=numbers).order_by("number").values_list(*columns))
    claims: dict[int, dict[str, bool]] = {number: {} for number, *_ in rows}
    wanted = Claim.objects.filter(ticket__in=list(claims)).values_list("ticket", "resource", "exclusive")
    for number, resource, exclusive in wanted:
        claims[number][str(resource)] = exclusive
    return [
        locking.Ticket(number, place, claims[number], queue, priority, label, holding, rest, limits or {})
        for number, place, queue, priority, label, holding, rest, limits in rows
    ]


def reconcile(numbers: Collection[int]) -> set[int]:
    """Enter the tickets that exist and release the rest. Returns those that the gate lacked."""
    if not numbers:
        return set()
    lacked = link().gate.enter(read_tickets(numbers))
    # Read again, because a ticket that ended meanwhile was released before we entered it.
    return set(lacked) - release_gone(numbers)


def release_gone(numbers: Collection[int]) -> set[int]:
    gone = set(numbers).difference(Ticket.objects.filter(number__in=numbers).values_list("number", flat=True))
    if gone:
        link().gate.release(list(gone))
    return gone


def settle_picks(numbers: Collection[int]) -> None:
    """Deal with picks that their workers have not accounted for. Running ones stay as they are."""
    tickets = read_tickets(numbers)
    for ticket in tickets:
        if not ticket.holding or ticket.rest is not None:
            link().gate.put_back(ticket.number, holding=ticket.holding, delay=ticket.rest or 0)
    if len(tickets) < len(numbers):
        release_gone(numbers)
