"""Named alarms on Redis's clock. Setting one twice keeps the earlier time."""

import math
from collections.abc import Mapping

from locking.client import Client
from locking.scripts import load_script

SET, TAKE = load_script("alarm_set"), load_script("alarm_take")


class Alarms:
    def __init__(self, client: Client, key: str) -> None:
        self._key = key
        self._client = client

    def set(self, delays: Mapping[str, float]) -> None:
        """A negative delay goes ahead of the alarms that are already due."""
        fields = (field for name, delay in delays.items() for field in (name, str(math.ceil(delay * 1000))))
        self._client.run(SET, 1, self._key, *fields)

    def take_due(self, limit: int) -> tuple[list[str], bool]:
        """The earliest that are due, and whether more are."""
        names, more = self._client.run(TAKE, 1, self._key, limit)
        return names, bool(more)
