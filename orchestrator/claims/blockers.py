"""Who stands in a ticket's way, as PostgreSQL sees it."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator import database
from orchestrator.models.line import resource_key

MOST_HOLDERS = 100

BLOCKERS = """
SELECT blocker.owner_id, mine.resource, blocker.holding
FROM orchestrator_ticket me
JOIN orchestrator_claim mine ON mine.ticket_id = me.number,
LATERAL (
    (SELECT owner_id, holding, number
     FROM orchestrator_holding JOIN orchestrator_ticket ON number = ticket_id
     WHERE int8range(resource, resource, '[]') && int8range(mine.resource, mine.resource, '[]')
        AND (mine.exclusive OR slot IS NULL)
     LIMIT %(most)s)
    UNION ALL
    (SELECT owner_id, holding, number
     FROM orchestrator_claim other JOIN orchestrator_ticket ON number = ticket_id
     WHERE resource = mine.resource AND (other.place, ticket_id) < (me.place, me.number)
        AND (mine.exclusive OR exclusive) AND NOT holding
     ORDER BY other.place DESC, ticket_id DESC LIMIT 1)
) blocker
WHERE me.number = %(number)s AND NOT me.holding
ORDER BY blocker.holding DESC, blocker.number, mine.resource
"""


class Blocker(NamedTuple):
    id: str
    resource: str
    holding: bool


def blockers_of(number: int, resources: Iterable[str]) -> list[Blocker]:
    """On each resource, the conflicting holders and the nearest conflicting waiter ahead."""
    names = {resource_key(name): name for name in resources}
    with database.connection().cursor() as cursor:
        cursor.execute(BLOCKERS, {"number": number, "most": MOST_HOLDERS})
        return [Blocker(str(owner), names[resource], holding) for owner, resource, holding in cursor.fetchall()]
