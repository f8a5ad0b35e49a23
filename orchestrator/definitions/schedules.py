"""The entries of the SCHEDULES setting."""

from datetime import UTC, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from django.conf import settings as django_settings
from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.definitions import registry
from orchestrator.definitions.definition import Call
from orchestrator.definitions.durations import seconds
from orchestrator.definitions.limits import check_stored_name, shown
from orchestrator.definitions.typed import parse_duration
from orchestrator.errors import NotFound

SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: str
    cron: str | None = None
    every: Any = None
    input: dict[str, Any] = {}
    timezone: Any = None
    overlap: bool = False
    missed: Literal["one", "all", "none"] = "one"


class Timetable:
    """Raises ValueError, with the cause, for an entry that could never run."""

    def __init__(self, name: str, given: Any) -> None:
        try:
            self.name = check_stored_name("Its name", name)
            entry = _Entry.model_validate(given)
            self.task, self.overlap, self.missed, self._input = entry.task, entry.overlap, entry.missed, entry.input
            self._read_timing(entry)
            self.call()
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ValueError(f"The schedule {shown(name)} is wrong. {problems}") from None
        except (NotFound, TypeError, ValueError) as error:
            raise ValueError(f"The schedule {shown(name)} is wrong. {error}") from None

    def call(self) -> Call:
        definition = registry.named(self.task)
        return definition.call(
            definition.options.plus({"labels": {"schedule": self.name}}, ["labels"]), (), self._input
        )

    def tick_after(self, moment: datetime) -> datetime:
        if self._every:
            # Counted from the epoch, so that all schedulers agree and a restart moves nothing.
            return datetime.fromtimestamp((moment.timestamp() + 1e-6) // self._every * self._every + self._every, UTC)
        # In the repeated hour, a tick can follow on the clock and yet be in the past.
        ticks = (tick.astimezone(UTC) for tick in CronSim(self._cron, moment.astimezone(self._zone)))
        return next(tick for tick in ticks if tick > moment)

    def _read_timing(self, entry: _Entry) -> None:
        if (entry.cron is None) == (entry.every is None):
            raise ValueError("Give either `cron` or `every`.")
        self._every = None
        if entry.cron is None:
            every = parse_duration(entry.every) if isinstance(entry.every, str) else entry.every
            self._every = seconds("`every`", every, least=0.1)
            self.timing = f"every {self._every:g} s"
            return
        self._cron = SHORTHANDS.get(entry.cron.strip().lower(), " ".join(entry.cron.split()))
        try:
            self._zone = ZoneInfo(str(entry.timezone or django_settings.TIME_ZONE))
        except (KeyError, OSError, ValueError):
            raise ValueError(f"{shown(entry.timezone)} is not a time zone. Write it like Europe/Berlin.") from None
        try:
            self.tick_after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"`cron` is {shown(entry.cron)}, which can never match. {error}".strip()) from None
        self.timing = f"{self._cron} in {self._zone}"
