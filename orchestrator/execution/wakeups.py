"""Wakes the scheduler between sweeps, and callers who wait for a result. Each has a slower fallback."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from redis import RedisError
from redis.client import PubSub

from orchestrator.redis_link import link

T = TypeVar("T")

DUE_TASKS = "due tasks"
LOOK_AGAIN_AFTER = 1.0
LOOK_AGAIN_WITHOUT_REDIS = 0.2


def tasks_due_in(seconds: float) -> None:
    link().tolerate(lambda: link().alarms.set({DUE_TASKS: seconds}))


def channel(id: UUID) -> str:
    return f"{link().prefix}news:{id}"


def wait_for(id: UUID, look: Callable[[], T | None], timeout: float | None) -> T | None:
    """Call `look` whenever there is news of `id`, until it finds something or the time is up."""
    give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
    news: PubSub | None = None
    try:
        while True:
            # The subscription's own confirmation counts as news, which closes the gap after the first look.
            news = news or link().tolerate(lambda: _subscribe(id))
            found, left = look(), give_up - time.monotonic()
            if found is not None or left <= 0:
                return found
            if news is None:
                time.sleep(min(left, LOOK_AGAIN_WITHOUT_REDIS))
                continue
            try:
                news.get_message(timeout=min(left, LOOK_AGAIN_AFTER))
            except RedisError:
                news.close()
                news = None
    finally:
        if news:
            with suppress(RedisError):
                news.close()


def _subscribe(id: UUID) -> PubSub:
    news: PubSub = link().client.pubsub()
    news.subscribe(channel(id))
    return news
