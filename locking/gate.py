"""The gate: grants shared and exclusive resources in ticket order. `lua/gate.lua` maps its data."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from locking.client import Client
from locking.scripts import load_script, milliseconds
from locking.tickets import Pick, Ticket

DOORBELL = "orchestrator.doorbell"
"""The Celery task that `lua/bell.lua` calls."""
VERBS = (
    "backlog", "enter", "overdue", "pick", "pick_after", "put_back", "raise_mark", "recall", "release", "ring",
    "slot_owners",
)  # fmt: skip
CLAIMS_PER_CALL = 400

_compact = json.JSONEncoder(separators=(",", ":")).encode


class Backlog(NamedTuple):
    ready: int
    doorbells: int


class Gate:
    """Every method may be repeated without harm, so a caller that got an error can simply try again.

    `client` must decode responses. `bells` is the key prefix of the lists where each queue's doorbells
    wait. A pick is listed by `overdue` every `patience` seconds until it is released or put back.
    A call with `wait=False` may have no answer: see `Client.run`.
    """

    def __init__(self, client: Client, prefix: str, bells: str, patience: float = 3.0) -> None:
        self._client = client
        self._prefix = prefix
        self._bells = bells
        self._patience = milliseconds(patience)
        self._scripts = {verb: load_script("bell", "gate", verb) for verb in VERBS}

    def enter(self, tickets: Iterable[Ticket], *, quiet: str = "", wait: bool = True) -> list[int]:
        """Put tickets in line, and return those that were missing or damaged. The `quiet` queue is not rung."""
        entered: list[int] = []
        for batch in _batches(tickets):
            fields = (field for ticket in batch for field in _fields(ticket))
            entered.extend(map(int, self._call("enter", self._patience, quiet, *fields, wait=wait) or ()))
        return entered

    def pick(self, queue: str) -> Pick | None:
        """Take the queue's best ready ticket, which then stands in front of everybody."""
        return _pick(self._call("pick", queue, self._patience))

    def pick_after(self, leaving: int, queue: str) -> Pick | None:
        """Take now what the release of `leaving` would hand over, if that is easy to tell."""
        return _pick(self._call("pick_after", queue, self._patience, _member(leaving)))

    def release(
        self, numbers: Sequence[int], *, then_pick: str = "", announce: str = "", wait: bool = True
    ) -> Pick | None:
        """Take tickets out. The same call can pick from a queue and publish on a channel."""
        return _pick(self._call("release", then_pick, self._patience, announce, *map(_member, numbers), wait=wait))

    def put_back(self, number: int, *, holding: bool, delay: float = 0) -> None:
        """Return a pick for `delay` seconds."""
        self._call("put_back", _member(number), int(holding), milliseconds(delay))

    def recall(self) -> bool:
        """Bring back tickets whose delay is over. True if work is left for another call."""
        return bool(self._call("recall"))

    def ring(self, queue: str) -> None:
        """Unless a few of its doorbells wait already. Whatever makes a ticket ready does this by itself."""
        self._call("ring", queue)

    def missing(self, numbers: Sequence[int]) -> list[int]:
        entries = self._client.hmget(f"{self._prefix}entries", [_member(each) for each in numbers]) if numbers else []
        return [number for number, entry in zip(numbers, entries, strict=True) if entry is None]

    def slot_owners(self, numbers: Iterable[int]) -> list[tuple[int, str, int]]:
        """For those that wait for a limit, a few that have its slots, started or not: (ticket, limit, other)."""
        rows = self._call("slot_owners", *map(_member, numbers))
        return [(int(ticket), limit, int(owner)) for ticket, limit, owners in rows for owner in owners]

    def overdue(self, limit: int) -> list[int]:
        return [int(member) for member in self._call("overdue", self._patience, limit)]

    def backlog(self) -> dict[str, Backlog]:
        return {queue: Backlog(ready, doorbells) for queue, ready, doorbells in self._call("backlog")}

    def scan(self, cursor: int, count: int) -> tuple[int, list[int]]:
        """About `count` tickets, and the cursor for the next call: 0 after a full round."""
        cursor, entries = self._client.hscan(f"{self._prefix}entries", cursor, count=count)
        return cursor, [int(member) for member in entries]

    def mark(self) -> int:
        """The mark, or 0 if it is missing."""
        return int(self._client.get(f"{self._prefix}mark") or 0)

    def set_mark(self, mark: int) -> None:
        self._client.set(f"{self._prefix}mark", mark)

    def raise_mark(self, at_least: int) -> int:
        """The raised mark, or 0 if it was missing or below `at_least`."""
        return int(self._call("raise_mark", at_least))

    def _call(self, verb: str, *arguments: str | int, wait: bool = True) -> Any:
        return self._client.run(self._scripts[verb], 0, self._prefix, self._bells, *arguments, wait=wait)


def _member(number: int) -> str:
    return f"{number:016d}"


def _fields(ticket: Ticket) -> tuple[str, str, int, int]:
    entry = {
        "queue": ticket.queue,
        "priority": ticket.priority,
        "place": str(ticket.place),
        "label": ticket.label,
        "claims": sorted(ticket.claims.items()),
        "limits": sorted(ticket.limits.items()),
    }
    rest = -1 if ticket.rest is None else milliseconds(ticket.rest)
    return _member(ticket.number), _compact(entry), int(ticket.holding), rest


def _batches(tickets: Iterable[Ticket]) -> Iterator[list[Ticket]]:
    batch: list[Ticket] = []
    claims = 0
    for ticket in tickets:
        batch.append(ticket)
        claims += len(ticket.claims) + len(ticket.limits) + 1
        if claims >= CLAIMS_PER_CALL:
            yield batch
            batch, claims = [], 0
    if batch:
        yield batch


def _pick(raw: Any) -> Pick | None:
    return Pick(int(raw[0]), raw[1], bool(raw[2])) if raw else None
