"""Doorbells: Celery messages that say no more than "this queue has something ready". The gate rings for tickets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from orchestrator.redis_link import link

CONTROL = "@control"
"""The queue of decisions and holds. No user's queue can have this name."""

picking_next = ContextVar("picking_next", default="")


def ring(queue: str) -> None:
    if queue != picking_next.get():
        link().gate.ring(queue)


@contextmanager
def about_to_pick(queue: str) -> Iterator[None]:
    """No ring for this queue meanwhile: the pick that follows takes what became ready, and rings if there is more."""
    token = picking_next.set(queue)
    try:
        yield
    finally:
        picking_next.reset(token)


def answer(queues: Sequence[str], patience: float) -> str:
    """Wait a moment for a doorbell, which saves its trip through the worker's main process. Its queue, if any."""
    redis = link()
    rung = redis.client.brpop([redis.bells + queue for queue in queues], patience)
    return str(rung[0]).removeprefix(redis.bells) if rung else ""
