"""The orchestrator's Redis connection, and what happens while Redis is away."""

import logging
import os
import secrets
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from redis import RedisError, Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from locking import Alarms, Client, Entry, Gate, LeaseLock, Roster
from orchestrator import background, redis_address
from orchestrator.conf import settings

logger = logging.getLogger(__name__)
T = TypeVar("T")

TIMEOUT = 1.0
PROBE_EVERY = 0.2
DECISION_LEASE = 3.0


def connect(url: str, client_class: Any, sentinel_class: Any, **options: Any) -> Any:
    """The classes are redis-py's, for threads or for an event loop."""
    address, timeouts = redis_address.parse(url), {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
    if address.master:
        sentinel = sentinel_class(
            address.hosts, sentinel_kwargs={**address.sentinel_options, **timeouts, "retry": None}
        )
        return sentinel.master_for(address.master, client_class, **address.options, **timeouts, **options)
    place = (
        dict(zip(("host", "port"), address.hosts[0], strict=True))
        if address.hosts
        else {"unix_socket_path": address.path}
    )
    return client_class(**place, **address.options, **timeouts, **{"retry": None, **options})


class Link:
    def __init__(self, url: str, prefix: str) -> None:
        retry = Retry(NoBackoff(), 1, supported_errors=(RedisConnectionError,))  # for pipelines and subscriptions
        self.client: Client = connect(url, Client, Sentinel, decode_responses=True, retry=retry, max_connections=2**31)
        self.prefix = prefix
        self.gate = Gate(self.client, f"{prefix}gate:", f"{prefix}bell:")
        self.alarms = Alarms(self.client, f"{prefix}alarms")
        self.decisions = Alarms(self.client, f"{prefix}decisions")
        self.roster = Roster(self.client, f"{prefix}roster")
        self.locks = LeaseLock(self.client, f"{prefix}lock:", DECISION_LEASE)
        self._probing_in: int | None = None

    def tolerate(self, action: Callable[[], T]) -> T | None:
        """Do something that the sweepers would make up for, or return None if Redis is away.

        After a failure, callers skip Redis at no cost until a background probe finds it back.
        """
        if self._probing_in == os.getpid():
            return None
        try:
            return action()
        except OutOfMemoryError:
            return None  # Redis is there, and what frees its memory must still reach it
        except RedisError as error:
            was_known, self._probing_in = self._probing_in == os.getpid(), os.getpid()
            if not was_known:
                logger.warning("Redis is away (%s). Work is kept in PostgreSQL and resumes when it is back.", error)
                background.start("redis-probe", self._probe)
            return None

    def prove(self) -> bool:
        """Raises unless work can run. A replica, or a user who lacks a permission, would answer a ping too."""
        gate, number = Gate(self.client, f"{self.prefix}proof:", f"{self.prefix}proof:bell:"), secrets.randbelow(2**50)
        try:
            gate.enter([Entry(number, number, {str(number): True}, "proof")])
            gate.wait_and_pick(["proof"], 1, 0.01, f"{self.prefix}proof:bell")
        finally:
            gate.release([number], [f"{self.prefix}proof"], wait=True)
        with self.client.pubsub() as news:
            news.psubscribe(f"{self.prefix}proof")  # as Celery does
            news.get_message(timeout=TIMEOUT)
        return True

    def _probe(self) -> None:
        while True:
            try:
                self.prove()
            except RedisError:
                time.sleep(PROBE_EVERY)
            else:
                self._probing_in = None
                return


class NoRedis(Link):
    """For `orchestrator.testing`: a Redis that is always away."""

    def __init__(self) -> None:
        self.prefix = ""

    def tolerate(self, action: Callable[[], T]) -> None:
        return None


stand_in: Link | None = None
_link = cache(Link)


def link() -> Link:
    return stand_in or _link(settings().redis_url, settings().prefix)
