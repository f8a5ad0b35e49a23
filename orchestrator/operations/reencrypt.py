"""Rewrites stored values under the first key, in short transactions. The rows themselves show what is left to do."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from django.db.models import Model

from orchestrator.engine import debounce_keys
from orchestrator.engine.endings import cause_of
from orchestrator.engine.halving import Halves, how_many_fit
from orchestrator.errors import InvalidState, Unreadable
from orchestrator.models import Work
from orchestrator.models.sealed_columns import FILE_COLUMNS, OTHER_COLUMNS
from orchestrator.store import cipher, database, sealing

BATCH = 50
BATCH_BYTES = 8_000_000
PAUSE = 0.2
# The digests that were made without this key. Calls that are yet to commit may count on that of unfinished work.
DIGESTS = (
    "error_cause = coalesce(%s, error_cause)",
    """debounce_key = CASE WHEN finished_at IS NULL THEN debounce_key
        WHEN sealed_debounce_key IS NOT NULL THEN coalesce(%s::uuid, debounce_key) END""",
)

Key = tuple[Any, ...]


def reencrypt(on_progress: Callable[[int], None]) -> int:
    """Returns the number of rows, once a whole pass has found nothing: work in flight copies its values."""
    if not cipher.keys():
        raise InvalidState("ENCRYPTION_KEYS is not set, so there is no key to encrypt under.")
    debounce_keys.retire_other_keys()
    tables, total = [_Table(model) for model in {**OTHER_COLUMNS, **FILE_COLUMNS}], 0
    while True:
        before, refusals = total, Counter[str]()
        for table in tables:
            after = None
            while rows := table.rewrite(after, refusals):
                after, total = rows[0], total + rows[1]
                on_progress(total)
        left = sum(table.count() for table in tables)
        if total == before and refusals:
            raise Unreadable(f"{left:,} rows could not be rewritten. {refusals.most_common(1)[0][0]}")
        if not left:
            return total
        time.sleep(PAUSE)


class _Table:
    def __init__(self, model: type[Model]) -> None:
        self._model, self._name = model, model._meta.db_table
        self._key = [str(field.column) for field in model._meta.pk_fields]
        self._key_and_marks = ", ".join(self._key), ", ".join(["%s"] * len(self._key))
        self._columns = [*FILE_COLUMNS.get(model, ()), *OTHER_COLUMNS.get(model, ())]
        # Of a step's values those of p.once and of calls come from the user. SQL reads the others.
        self._stale = [
            f"substr({name}, 1, 30) !~ '^(~[ef]:[0-9]+:{cipher.keys()[0].id}:|$)'"
            + " AND kind IN ('once', 'task', 'process')" * (name == "value")
            for name in self._columns
        ]

    def count(self) -> int:
        with database.connection().cursor() as cursor:
            cursor.execute(f"SELECT count(*) FROM {self._name} WHERE {' OR '.join(self._stale)}")
            return int(cursor.fetchone()[0])

    def rewrite(self, after: Key | None, refusals: Counter[str]) -> tuple[Key, int] | None:
        """The last key of the next batch, and how many it has rewritten."""
        if not (keys := self._next_batch(after)):
            return None
        counts: list[int] = []
        halves = Halves[Key](lambda _, error: refusals.update([str(error)]), keys)
        halves.work(lambda some: counts.append(self._rewrite(some, refusals)))
        return keys[-1], sum(counts)

    def _next_batch(self, after: Key | None) -> list[Key]:
        key, marks = self._key_and_marks
        # A reference to a file states the file's size.
        size = " + ".join(
            f"coalesce(substring(substr({name}, 1, 14) FROM '^~f:([0-9]+):')::bigint, octet_length({name}), 0)"
            for name in self._columns
        )
        where = f"({' OR '.join(self._stale)})" + f" AND ({key}) > ({marks})" * bool(after)
        with database.connection().cursor() as cursor:
            cursor.execute(f"SELECT {key}, {size} FROM {self._name} WHERE {where} ORDER BY {key} LIMIT {BATCH}", after)
            rows = cursor.fetchall()
        return [row[:-1] for row in rows[: how_many_fit((row[-1] for row in rows), BATCH_BYTES)]]

    def _rewrite(self, keys: Sequence[Key], refusals: Counter[str]) -> int:
        key, marks = self._key_and_marks
        values = ", ".join(
            f"CASE WHEN {stale} THEN {name} END" for name, stale in zip(self._columns, self._stale, strict=True)
        )
        where = f"({' OR '.join(self._stale)}) AND ({key}) IN ({', '.join([f'({marks})'] * len(keys))})"
        changes = [f"{name} = coalesce(%s, {name})" for name in self._columns]
        if issubclass(self._model, Work):
            changes += DIGESTS
        with database.atomic(), database.connection().cursor() as cursor:
            select = f"SELECT {key}, {values} FROM {self._name} WHERE {where} FOR NO KEY UPDATE SKIP LOCKED"
            cursor.execute(select, [part for each in keys for part in each])
            rows, updates = cursor.fetchall(), []
            for row in rows:
                try:
                    updates.append([*self._resealed(row[len(self._key) :]), *row[: len(self._key)]])
                except Unreadable as error:
                    refusals[str(error)] += 1
            cursor.executemany(f"UPDATE {self._name} SET {', '.join(changes)} WHERE ({key}) = ({marks})", updates)
        return len(updates)

    def _resealed(self, stored: tuple[str | None, ...]) -> list[Any]:
        plain = dict(zip(self._columns, map(sealing.unseal, stored), strict=True))
        may_be_files = FILE_COLUMNS.get(self._model, ())
        sealed = [
            (sealing.seal_payload if name in may_be_files else sealing.seal)(each) for name, each in plain.items()
        ]
        if not issubclass(self._model, Work):
            return sealed
        digest = plain["sealed_debounce_key"]
        return [*sealed, cause_of(plain["error"]), digest and UUID(bytes=cipher.keys()[0].hide(UUID(digest).bytes))]
