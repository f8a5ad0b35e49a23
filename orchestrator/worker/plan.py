"""What a worker was told to be."""

from collections.abc import Sequence
from typing import NamedTuple


class Plan(NamedTuple):
    name: str
    queues: Sequence[str]
    children: int
    io_slots: int = 0
    io_threads: int = 0
    max_tasks_per_child: int | None = None
    max_memory_per_child: int | None = None
