"""How a sweeper takes its rows: in transactions that are bounded in rows, bytes and time.

A locked row is skipped. An item that fails is set aside, and tried alone from time to time.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.db.models import Func, IntegerField, QuerySet, Value
from django.db.models.functions import Coalesce

from orchestrator.engine.halving import Halves, how_many_fit, is_lock_wait, short_transaction
from orchestrator.models.base import among
from orchestrator.store import database

logger = logging.getLogger(__name__)

Act = Callable[[list[Any]], object]

MOST_BYTES = 1_000_000
LONGEST_STATEMENT = 1.0
TIME_FOR_RETRIES = 0.05
"""In each sweep, for the halves and the items that are set aside."""
SHORTEST_REST, LONGEST_REST, LONGEST_REST_WHILE_LOCKED = 0.1, 30.0, 2.0


class Rest(NamedTuple):
    seconds: float
    until: float


class Batches:
    """One sweeper's batches. An item is a value of `field`, a number or a UUID, which several rows may share.

    `sized_by` names the text columns whose length makes a row costly. With `keeps_order`, schedulers take turns, and
    no row passes a batch that is being halved. `patience` is the longest statement for a lone item, in seconds.
    """

    def __init__(
        self,
        duty: str,
        most_rows: int,
        *,
        field: str = "id",
        sized_by: Sequence[str] = (),
        keeps_order: bool = False,
        patience: float = 5,
        on_refusal: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        self._duty, self._most_rows, self._field = duty, most_rows, field
        lengths = (Coalesce(Func(name, function="octet_length", output_field=IntegerField()), 0) for name in sized_by)
        self._size = sum(lengths, Value(0))
        self._keeps_order, self._patience, self._on_refusal = keeps_order, patience, on_refusal
        self._halves: Halves[Any] = Halves(self._refuse)
        self._aside: dict[Any, Rest] = {}

    def sweep(self, rows: QuerySet[Any], act: Act) -> bool:
        """`act` gets some of the rows, locked, in a transaction. True if more is waiting."""
        retry, has_more = partial(self._retry, rows, act), True
        if not (self._keeps_order and self._halves):
            apart, items = [*self._aside, *self._halves.items()], list[Any]()
            try:
                has_more = self._apply(rows.exclude(among(self._field, apart)) if apart else rows, act, items)
            except Exception as error:
                self._halves.split(items, error)
        self._halves.work(retry, TIME_FOR_RETRIES)
        rested = sorted(self._rested(), key=lambda item: self._aside[item].until)
        Halves(self._refuse, *([item] for item in rested)).work(retry, TIME_FOR_RETRIES)
        return has_more or bool(self._halves or self._rested())

    def set_aside(self, item: Any, seconds: float) -> None:
        """For an `act` that cannot finish with an item just now, so that the item's rows hide no others."""
        self._aside[item] = Rest(seconds, time.monotonic() + seconds)

    def _rested(self) -> list[Any]:
        now = time.monotonic()
        return [item for item, rest in self._aside.items() if rest.until <= now]

    def _retry(self, rows: QuerySet[Any], act: Act, items: Sequence[Any]) -> None:
        before = self._aside.get(items[0])
        self._apply(rows.filter(among(self._field, items)), act, [])
        if before and self._aside[items[0]] is before:
            del self._aside[items[0]]

    def _apply(self, rows: QuerySet[Any], act: Act, items: list[Any]) -> bool:
        """Notes in `items` those that it has tried. True if the batch was full."""
        is_outermost = not database.in_transaction()
        with short_transaction():
            if self._keeps_order and not database.try_transaction_lock(self._duty):
                return False
            unlocked = rows.select_for_update(skip_locked=True, no_key=True).annotate(size_in_batch=self._size)
            found = list(unlocked[: self._most_rows])
            batch = found[: how_many_fit([row.size_in_batch for row in found], MOST_BYTES)]
            items += dict.fromkeys(getattr(row, self._field) for row in batch)
            if batch and is_outermost:
                seconds = LONGEST_STATEMENT if len(items) > 1 else self._patience
                database.execute_together("SET LOCAL statement_timeout = %s", [round(1000 * seconds)])
            if batch:
                act(batch)
        return len(found) == self._most_rows or len(batch) < len(found)

    def _refuse(self, item: Any, error: Exception) -> None:
        rest = self._aside[item].seconds if item in self._aside else 0
        if rest < SHORTEST_REST and not is_lock_wait(error):
            logger.warning("The sweep of %s must pass over %s for now: %s", self._duty, item, error)
        longest = LONGEST_REST_WHILE_LOCKED if is_lock_wait(error) else LONGEST_REST
        self.set_aside(item, min(max(2 * rest, SHORTEST_REST), longest))
        if self._on_refusal:
            self._on_refusal(item, error)
