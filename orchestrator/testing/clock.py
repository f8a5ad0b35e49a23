"""The time that the database works by during a test."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from psycopg.pq import TransactionStatus

JUMP = 0.05


class TestClock:
    """It stands still, except when it is set or when freezegun moves Python's."""

    __test__ = False

    def __init__(self) -> None:
        self._now = self._python = datetime.now(UTC)
        self._real = _real_time()

    @property
    def now(self) -> datetime:
        python, real = datetime.now(UTC), _real_time()
        moved = python - self._python
        if abs(moved - timedelta(seconds=real - self._real)) > timedelta(seconds=JUMP):
            self._now += moved
        self._python, self._real = python, real
        return self._now

    def set(self, moment: datetime) -> None:
        self._now = max(self.now, moment)

    def before_each_query(self, execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        """Each time, since a rollback also takes back a setting."""
        if "orchestrator" in str(sql):
            tell(rest[-1]["connection"].connection, self.now.isoformat())
        return execute(sql, *rest)


def tell(connection: Any, moment: str) -> None:
    if connection and connection.pgconn.transaction_status in (TransactionStatus.IDLE, TransactionStatus.INTRANS):
        connection.execute("SELECT set_config('orchestrator.now', %s, false)", [moment])


def _real_time() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)  # which freezegun leaves alone
