"""Tells the gate about the line. None of this fails when Redis is away: the sweepers catch up."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import locking
from locking import Gate, Pick
from orchestrator.claims.doorbells import picking_next
from orchestrator.models.line import resource_key
from orchestrator.redis_link import link

T = TypeVar("T")
Inherited = Mapping[str, Sequence[Any]]


def key_for(name: str, inherited: Inherited) -> int:
    return resource_key(name, inherited[name][0] if name in inherited else None)


def claims_for(resources: Mapping[str, bool], inherited: Inherited | None = None) -> dict[str, bool]:
    claims: dict[str, bool] = {}
    for name, exclusive in resources.items():
        key = str(key_for(name, inherited or {}))
        claims[key] = exclusive or claims.get(key, False)
    return claims


def enter(tickets: Sequence[locking.Ticket]) -> None:
    _tell(lambda gate: gate.enter(tickets, quiet=picking_next.get(), wait=False))


def pick(queue: str) -> Pick | None:
    return _tell(lambda gate: gate.pick(queue))


def pick_after(leaving: int, queue: str) -> Pick | None:
    return _tell(lambda gate: gate.pick_after(leaving, queue))


def release(numbers: Sequence[int], *, then_pick: str = "", announce: str = "") -> Pick | None:
    return _tell(lambda gate: gate.release(numbers, then_pick=then_pick, announce=announce, wait=bool(then_pick)))


def put_back(number: int, *, holding: bool, delay: float = 0) -> None:
    _tell(lambda gate: gate.put_back(number, holding=holding, delay=delay))


def _tell(command: Callable[[Gate], T]) -> T | None:
    redis = link()
    return redis.tolerate(lambda: command(redis.gate))
