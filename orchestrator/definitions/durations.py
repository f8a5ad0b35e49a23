import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from orchestrator.definitions.limits import LONGEST_DURATION, shown

Duration = timedelta | float


def seconds(what: str, value: object, *, least: float = 0) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a timedelta or a number of seconds, not {shown(value)}.")
    if not least <= value <= LONGEST_DURATION:
        raise ValueError(f"{what} must be from {least:g} seconds to the limit of 100 years, not {shown(value)}.")
    return float(value)


def seconds_or_moment(what: str, value: object) -> float | datetime:
    """A negative duration, like a moment in the past, means now."""
    if not isinstance(value, datetime):
        return max(0.0, seconds(what, value, least=-LONGEST_DURATION))
    if value.utcoffset() is None:
        raise ValueError(f"{what} has no time zone: {value}. Use django.utils.timezone.make_aware().")
    if not 1 < value.year < 9999:
        raise ValueError(f"{what} must be in the years 2 to 9998, not {value}.")
    return value.astimezone(UTC)


def poll_after(value: object) -> float:
    if (delay := retry_after(value, "The delay of PollAgain")) is None:
        raise ValueError(f"The delay of PollAgain must be a duration, a moment or a Retry-After, not {shown(value)}.")
    return delay


def retry_after(value: object, what: str = "The delay of Retry") -> float | None:
    """In seconds. Text is another system's Retry-After, so what cannot be read is no error."""
    if isinstance(value, str):
        try:
            is_number = re.fullmatch(r"\s*\d{1,9}(\.\d+)?\s*", value)
            return retry_after(float(value) if is_number else _in_utc_unless_zoned(parsedate_to_datetime(value)))
        except (ValueError, OverflowError):
            return None
    if value is None:
        return None
    delay = seconds_or_moment(what, value)
    return (
        min(max((delay - datetime.now(UTC)).total_seconds(), 0), LONGEST_DURATION)
        if isinstance(delay, datetime)
        else delay
    )


def _in_utc_unless_zoned(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)
