"""Who stands in a ticket's way, as PostgreSQL sees it."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator import database
from orchestrator.claims.line import Inherited, key_for

MOST_HOLDERS = 100

# A reader looks only at writers, which have an index of their own.
NEAREST = """
    (SELECT owner_id, holding, number
     FROM orchestrator_claim other JOIN orchestrator_ticket ON number = ticket_id
     WHERE resource = mine.resource AND (other.place, ticket_id) < (me.place, me.number) AND {}
     ORDER BY other.place DESC, ticket_id DESC LIMIT 1)
"""
BLOCKERS = f"""
SELECT DISTINCT coalesce(hold.process_id, blocker.owner_id), mine.resource, blocker.holding, blocker.number
FROM orchestrator_ticket me
JOIN orchestrator_claim mine ON mine.ticket_id = me.number
CROSS JOIN LATERAL (
    (SELECT owner_id, holding, number
     FROM orchestrator_holding JOIN orchestrator_ticket ON number = ticket_id
     WHERE int8range(resource, resource, '[]') && int8range(mine.resource, mine.resource, '[]')
        AND (mine.exclusive OR slot IS NULL)
     LIMIT {MOST_HOLDERS})
    UNION ALL {NEAREST.format("mine.exclusive")}
    UNION ALL {NEAREST.format("NOT mine.exclusive AND exclusive")}
) blocker
LEFT JOIN orchestrator_step hold ON hold.id = blocker.owner_id AND hold.kind = 'hold'
WHERE me.number = %s AND NOT me.holding
ORDER BY blocker.holding DESC, blocker.number, mine.resource
"""


class Blocker(NamedTuple):
    id: str
    """Of a task or, for a hold, of its process."""
    resource: str
    holding: bool


def blockers_of(number: int, resources: Iterable[str], inherited: Inherited) -> list[Blocker]:
    """On each resource, the conflicting holders and the nearest conflicting waiter ahead."""
    names = {key_for(name, inherited): name for name in resources}
    with database.connection().cursor() as cursor:
        cursor.execute(BLOCKERS, [number])
        return [Blocker(str(owner), names[resource], holding) for owner, resource, holding, _ in cursor.fetchall()]
