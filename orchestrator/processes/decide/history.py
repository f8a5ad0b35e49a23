"""What a decision reads."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from orchestrator.errors import StaleWrite
from orchestrator.models import Message
from orchestrator.processes.replay.records import Delivery, Kind, Record
from orchestrator.processes.replay.replay import Replay
from orchestrator.store import sealing, sql

BATCH = 1000
"""As in load.sql."""
PAGE_BYTES = 4_000_000


@dataclass(slots=True)
class Idle:
    """There is nothing for the process's code to do."""

    state: str
    intent: str | None
    unseen: list[int]
    due_in: float | None


@dataclass(slots=True)
class Snapshot:
    id: UUID
    now: float
    version: int
    generation: str
    name: str
    state: str
    intent: str | None
    stalled_by: str | None
    """The error of its latest decision."""
    labels: dict[str, str]
    position: int
    step_count: int
    place: int | None
    fair: str | None
    weight: float | None
    scheduled_for: str | None
    captured: str | None
    by_position: int | None
    accepting: bool
    refreshing: bool
    reopened: list[int]
    arguments: str
    inherited: str
    messages: int
    unread: list[str]
    """The names of the signals that wait."""
    unseen: list[int]
    records: list[Record]
    history: list[Delivery]
    inbox: list[Delivery]
    """Timers that are due are among them, in order of time."""
    is_partial: bool
    answered: list[Delivery]
    """Updates that a reset has taken back."""
    bytes: int
    is_at_rest: bool
    newest_code: str | None

    def copy(self) -> "Snapshot":
        """For a second replay, since a replay changes the records and messages that it is given."""
        return replace(
            self,
            records=[replace(each, holds=list(each.holds)) for each in self.records],
            history=list(map(copy, self.history)),
            inbox=list(map(copy, self.inbox)),
            answered=list(map(copy, self.answered)),
        )


def load(id: UUID, cached: Replay | None, *, is_forced: bool = False) -> Snapshot | Idle | None:
    known = (cached.generation, cached.position, cached.step_count) if cached else (None, 0, 0)
    row: dict[str, Any] | None = (sql.call if is_forced else sql.call_for_worker)("load", id, *known, is_forced)
    if row is None:
        return None
    if row.pop("idle"):
        return Idle(**row)
    inbox = list(map(_delivery, row["inbox"]))
    timers = [_expiry(*each) for each in row.pop("due")]
    row.update(
        id=id,
        **{name: sealing.unseal(row[name]) for name in ("arguments", "captured")},
        stalled_by=sealing.unseal_to_show(row["stalled_by"]),
        records=list(map(_record, row["records"])),
        history=list(map(_delivery, row["history"])),
        answered=list(map(_delivery, row["answered"])),
        inbox=sorted([*inbox, *timers], key=lambda delivery: delivery.order),
        is_partial=max(len(inbox), len(timers)) >= BATCH,
    )
    return Snapshot(**row)


def unread_signal(id: UUID, name: str, after: int) -> Delivery | None:
    unread = Message.objects.filter(process=id, kind="signal", state="new", name=name, id__gt=after).order_by("id")
    row = unread.values_list("id", "payload", "sent_at").first()
    return row and Delivery("signal", row[0], name=name, payload=sealing.unseal(row[1]), at=row[2].timestamp())


class Payloads:
    """Those that a load has left in the database. They are read a page at a time, as the replay comes to them."""

    def __init__(self, deliveries: Iterable[Delivery]) -> None:
        self._sizes = {each.id: each.unloaded for each in deliveries if each.unloaded}
        self._ahead = iter(list(self._sizes))
        self._page: dict[int | None, str | None] = {}

    def fetch(self, delivery: Delivery) -> str:
        if delivery.id not in self._page:
            ids, size = [delivery.id], self._sizes.pop(delivery.id, 0)
            while size < PAGE_BYTES and (id := next(self._ahead, None)):
                ids += [id] if id in self._sizes else []
                size += self._sizes.pop(id, 0)
            self._page = dict(Message.objects.filter(id__in=list(filter(None, ids))).values_list("id", "payload"))
        if (payload := self._page.get(delivery.id)) is None:
            raise StaleWrite("The history has changed since it was loaded.")
        return sealing.unseal(payload)


def _record(row: list[Any]) -> Record:
    record = Record(*row)
    record.identity, record.value = sealing.unseal(record.identity), sealing.unseal(record.value)
    return record


def _delivery(row: list[Any]) -> Delivery:
    delivery = Delivery(*row)
    delivery.payload, delivery.error = sealing.unseal(delivery.payload), sealing.unseal(delivery.error)
    delivery.unloaded = delivery.unloaded or 0 if delivery.payload is None else 0
    return delivery


def _expiry(step: str, kind: str, due: float) -> Delivery:
    if kind == Kind.TIMER:
        return Delivery("outcome", step=step, outcome="completed", at=due)
    return Delivery("outcome", step=step, outcome="failed", error_reason="timeout", at=due)
