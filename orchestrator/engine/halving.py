"""Keeps one item from holding up its batch: a batch that fails is halved, until the culprit is alone."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from psycopg import errors
from redis import RedisError

from orchestrator.errors import Unavailable, Unreadable
from orchestrator.store import database

T = TypeVar("T")

LONGEST_LOCK_WAIT = "50ms"
OF_THE_DATABASE = errors.ReadOnlySqlTransaction, errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedFunction


class Halves(Generic[T]):
    """The batches that are still to be tried. `on_refusal` is told of each item that has failed alone."""

    def __init__(self, on_refusal: Callable[[T, Exception], object], *batches: Sequence[T]) -> None:
        self._on_refusal = on_refusal
        self._stack = [batch for batch in reversed(batches) if batch]

    def __bool__(self) -> bool:
        return bool(self._stack)

    def items(self) -> Iterable[T]:
        return (item for batch in self._stack for item in batch)

    def work(self, act: Callable[[Sequence[T]], object], seconds: float = math.inf) -> None:
        """In the items' order, and beginning no batch after `seconds`. An `act` that raises must change nothing."""
        stop_at = time.monotonic() + seconds
        while self._stack and time.monotonic() < stop_at:
            batch = self._stack.pop()
            try:
                act(batch)
            except Exception as error:
                self.split(batch, error)

    def split(self, batch: Sequence[T], error: Exception) -> None:
        """Takes a batch that has failed. Raises an error that any other batch would meet too."""
        if not batch or is_outage(error):
            raise error
        if len(batch) == 1:
            self._on_refusal(batch[0], error)
        else:
            self._stack += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]


@contextmanager
def short_transaction() -> Iterator[None]:
    """It hardly waits for a lock, since the other items would wait too."""
    is_outermost = not database.in_transaction()
    with database.own_transaction():
        if is_outermost:
            database.execute_together("SET LOCAL lock_timeout = %s", [LONGEST_LOCK_WAIT])
        yield


def is_outage(error: Exception) -> bool:
    if isinstance(error, Unreadable):
        return False
    return (
        isinstance(error, Unavailable | RedisError)
        or isinstance(error.__cause__, OF_THE_DATABASE)
        or database.is_broken()
    )


def is_lock_wait(error: Exception) -> bool:
    return isinstance(error.__cause__, errors.LockNotAvailable | errors.DeadlockDetected)


def how_many_fit(sizes: Iterable[int], room: int) -> int:
    """From the first on. The one that overflows is included, so that an item of any size has its turn."""
    count = 0
    for size in sizes:
        count, room = count + 1, room - size
        if room <= 0:
            break
    return count
