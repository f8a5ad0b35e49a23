"""Named alarms on Redis's clock. Setting one twice keeps the earlier time."""

from collections.abc import Mapping

from redis import Redis

from locking.scripts import load_script, milliseconds


class Alarms:
    def __init__(self, client: Redis, key: str) -> None:
        self._key = key
        self._set = load_script(client, "alarm_set")
        self._take = load_script(client, "alarm_take")

    def set(self, delays: Mapping[str, float]) -> None:
        fields = (field for name, delay in delays.items() for field in (name, str(milliseconds(delay))))
        self._set(keys=[self._key], args=list(fields))

    def take_due(self, limit: int) -> list[str]:
        return list(self._take(keys=[self._key], args=[limit]))
