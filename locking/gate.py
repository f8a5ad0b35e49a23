"""The gate: grants shared and exclusive resources in ticket order. `lua/gate.lua` maps its data."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from redis import Redis

from locking.scripts import load_script, milliseconds
from locking.tickets import Pick, Reply, Ticket

VERBS = ("backlog", "enter", "overdue", "pick", "put_back", "raise_mark", "recall", "release")
CLAIMS_PER_CALL = 400


class Backlog(NamedTuple):
    ready: int
    doorbells: int


class Gate:
    """Every method may be repeated without harm, so a caller that got an error can simply try again.

    `client` must decode responses. `bells` is the key prefix of the lists where each queue's doorbells
    wait. A pick is listed by `overdue` every `patience` seconds until it is released or put back.
    """

    def __init__(self, client: Redis, prefix: str, bells: str, patience: float = 3.0) -> None:
        self._client = client
        self._prefix = prefix
        self._bells = bells
        self._patience = milliseconds(patience)
        self._scripts = {verb: load_script(client, "gate", verb) for verb in VERBS}

    def enter(self, tickets: Iterable[Ticket]) -> Reply:
        """Put tickets in line. Those already there stay as they are, unless they are damaged or now hold."""
        ring: set[str] = set()
        repaired: list[int] = []
        for batch in _batches(tickets):
            fields = (field for ticket in batch for field in _fields(ticket))
            reply = _reply(self._call("enter", self._patience, *fields))
            ring.update(reply.ring)
            repaired.extend(reply.repaired)
        return Reply(None, sorted(ring), repaired)

    def pick(self, queue: str) -> Reply:
        """Take the queue's best ready ticket, which then stands in front of everybody."""
        return _reply(self._call("pick", queue, self._patience))

    def release(self, numbers: Sequence[int], *, then_pick: str = "", announce: str = "") -> Reply:
        """Take tickets out. The same call can pick from a queue and publish on a channel."""
        return _reply(self._call("release", then_pick, self._patience, announce, *map(_member, numbers)))

    def put_back(self, number: int, *, holding: bool, delay: float = 0) -> Reply:
        """Return a pick for `delay` seconds."""
        return _reply(self._call("put_back", _member(number), int(holding), milliseconds(delay)))

    def recall(self) -> tuple[Reply, bool]:
        """Bring back tickets whose delay is over. Also tells whether work is left for another call."""
        reply, more = self._call("recall")
        return _reply(reply), bool(more)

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

    def _call(self, verb: str, *arguments: str | int) -> Any:
        return self._scripts[verb](args=(self._prefix, self._bells, *arguments))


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
    return _member(ticket.number), json.dumps(entry, separators=(",", ":")), int(ticket.holding), rest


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


def _reply(raw: Any) -> Reply:
    picked, ring, repaired = raw
    pick = Pick(int(picked[0]), picked[1]) if picked else None
    return Reply(pick, ring, [int(member) for member in repaired])
