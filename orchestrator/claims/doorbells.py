"""Doorbells: Celery messages that say no more than "this queue has something ready"."""

import json
import os
from collections.abc import Iterable

from orchestrator.redis_link import link

DOORBELL = "orchestrator.doorbell"
CONTROL = "@control"
"""The queue of decisions and holds. No user's queue can have this name."""
FEW = 2


def ring(queues: Iterable[str]) -> None:
    for queue in queues:
        link().client.lpush(link().bells + queue, _message(queue))


def ring_unless_rung(queue: str) -> None:
    if link().client.llen(link().bells + queue) < FEW:
        ring([queue])


def _message(queue: str) -> str:
    """Celery's message protocol 2 in kombu's envelope.

    Pushing it ourselves spares callers a second connection, whose retries and timeouts would be its own.
    """
    message_id = os.urandom(16).hex()
    return json.dumps(
        {
            "body": json.dumps([[queue], {}, {}]),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {"lang": "py", "task": DOORBELL, "id": message_id},
            "properties": {
                "delivery_tag": message_id,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
    )
