"""Named alarms on Redis's clock. Setting one twice keeps the earlier time."""

import math
from collections.abc import Mapping

from redis import Redis

from locking.scripts import load_script


class Alarms:
    def __init__(self, client: Redis, key: str) -> None:
        self._key = key
        self._set = load_script(client, "alarm_set")
        self._take = load_script(client, "alarm_take")

    def set(self, delays: Mapping[str, float]) -> None:
        """A negative delay goes ahead of the alarms that are already due."""
        fields = (field for name, delay in delays.items() for field in (name, str(math.ceil(delay * 1000))))
        self._set(keys=[self._key], args=list(fields))

    def take_due(self, limit: int) -> tuple[list[str], bool]:
        """The earliest that are due, and whether more are."""
        names, more = self._take(keys=[self._key], args=[limit])
        return names, bool(more)
