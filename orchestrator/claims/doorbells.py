"""Doorbells: Celery messages that say no more than "this queue has something ready"."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from orchestrator.redis_link import link

DOORBELL = "orchestrator.doorbell"
CONTROL = "@control"
"""The queue of decisions and holds. No user's queue can have this name."""
FEW = 2

_picking_next = ContextVar("picking_next", default="")


def ring(queues: Iterable[str]) -> None:
    for queue in queues:
        if queue != _picking_next.get():
            link().client.lpush(link().bells + queue, _message(queue))


@contextmanager
def about_to_pick(queue: str) -> Iterator[None]:
    """No ring for this queue meanwhile: the pick that follows takes what became ready, and rings if there is more."""
    token = _picking_next.set(queue)
    try:
        yield
    finally:
        _picking_next.reset(token)


def answer(queues: Sequence[str], patience: float) -> str:
    """Wait a moment for a doorbell, which saves its trip through the worker's main process. Its queue, if any."""
    rung = link().client.brpop([link().bells + queue for queue in queues], patience)
    return str(rung[0]).removeprefix(link().bells) if rung else ""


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
