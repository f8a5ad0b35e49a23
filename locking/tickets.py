"""What goes into the gate, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Ticket:
    """A request for resources. Tickets stand in line by `(place, number)`."""

    number: int
    place: int
    claims: Mapping[str, bool]
    """Each resource, and whether it is wanted exclusively."""
    queue: str
    priority: int = 0
    label: str = ""
    """Handed back with a pick, so that the picker knows what it got."""
    holding: bool = False
    """It has its resources for certain, whoever else is in line."""
    rest: float | None = None
    """For a holder: seconds until it may be picked again. None while it runs."""
    limits: Mapping[str, int] = field(default_factory=dict)
    """Each limit, and its number of slots. Their names must differ from those of resources."""


class Pick(NamedTuple):
    number: int
    label: str
    is_followed: bool = False
    """Others waited behind it, in its queue or on its resources."""
