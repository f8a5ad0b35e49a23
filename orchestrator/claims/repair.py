"""Makes the gate agree with PostgreSQL about some tickets. Raises when Redis is away."""

from collections.abc import Collection

import locking
from orchestrator.models import Ticket
from orchestrator.models.base import seconds_until
from orchestrator.redis_link import link


def read_tickets(numbers: Collection[int]) -> list[locking.Ticket]:
    columns = "number", "place", "queue", "priority", "label", "holding", seconds_until("ready_at"), "limits"
    rows = Ticket.objects.filter(number__in=numbers).values_list(*columns, "claims__resource", "claims__exclusive")
    claims: dict[int, dict[str, bool]] = {}
    tickets = []
    for number, place, queue, priority, label, holding, rest, limits, resource, exclusive in rows.order_by("number"):
        if number not in claims:
            claims[number] = {}
            tickets.append(
                locking.Ticket(number, place, claims[number], queue, priority, label, holding, rest, limits or {})
            )
        if resource is not None:
            claims[number][str(resource)] = exclusive
    return tickets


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
