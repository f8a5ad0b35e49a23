"""The ways in which an attempt ends."""

import hashlib
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import Any
from uuid import UUID

from orchestrator.definitions.error_causes import pattern_of
from orchestrator.definitions.limits import storable
from orchestrator.definitions.progress import Progress
from orchestrator.models import Outcome
from orchestrator.store import cipher, sealing

LONGEST_ERROR = 4000
LONGEST_TRACEBACK = 64_000


class Stop(IntEnum):
    """Why the supervisor stops a body."""

    NONE = 0
    TIMEOUT = 1
    SILENCE = 2
    TOTAL_TIMEOUT = 3
    WISH = 4
    FORCED = 5
    LAPSE = 6
    BLOCKING = 7
    LEFTOVER = 8
    CROWDED = 9


@dataclass
class Ending:
    """How the attempt with this `fence` ended. With no fence, it imposes `state` on the task instead."""

    outcome: Outcome | None = None
    """None if the attempt's body never began."""
    result: str | None = None
    """Sealed, by the time of the exchange."""
    error: str | None = None
    error_type: str | None = None
    error_class: str | None = None
    error_reason: str | None = None
    traceback: str | None = None
    is_permanent: bool = False
    is_undone: bool = False
    """Nothing of the attempt took effect, through no fault of the task's. It runs again, and spends nothing."""
    delay: float = 0
    has_own_delay: bool = False
    """A retry waits for `delay`, in place of the backoff."""
    crowd: int | None = None
    """For a suspect or a victim in a shared process: the most bodies that its next process may run at once."""
    progress: Progress | None = None
    log: str | None = None
    task: str | UUID = ""
    fence: int | None = None
    ticket: int | None = None
    state: str | None = None
    exception: BaseException | None = None

    def of(self, task: str | UUID, fence: int | None = None, ticket: int | None = None) -> "Ending":
        self.task, self.fence, self.ticket = str(task), fence, ticket
        return self

    @property
    def size(self) -> int:
        return len(self.result or "") + len(self.traceback or "") + len(self.log or "")

    def as_json(self) -> dict[str, object]:
        row = {name: value for name, value in vars(self).items() if name != "exception" and (value or value == "")}
        if self.error is not None:
            row["error_cause"] = cause_of(self.error)
            # The cause of a loss is in our own words, and `finish.sql` makes it part of a sentence.
            if self.is_undone or self.outcome not in (Outcome.LOST, Outcome.HANDED_BACK):
                row["error"] = sealing.seal(self.error)
        if self.traceback or self.log:
            row.update(traceback=sealing.seal(self.traceback), log=sealing.seal(self.log))
        return row


def imposed(task: UUID | str, state: str, **details: Any) -> Ending:
    return Ending(state=state, **details).of(task)


def cause_of(error: str | None) -> int | None:
    """The same for errors that differ only in their details."""
    if error is None:
        return None
    digest = hashlib.blake2b(pattern_of(error).encode(errors="backslashreplace"), digest_size=6).digest()
    return int.from_bytes(cipher.keys()[0].hide(digest) if cipher.keys() else digest)


def unbegun(delay: float = 0) -> Ending:
    return Ending(is_undone=True, delay=delay)


def raised(exception: BaseException, *, named_after: BaseException | None = None, permanent: bool = False) -> Ending:
    named_after = exception if named_after is None else named_after
    return Ending(
        Outcome.ERROR,
        error=describe(named_after),
        error_type=type_of(named_after),
        error_class=storable(f"{type(exception).__module__}.{type(exception).__qualname__}"),
        traceback=traceback_of(exception),
        is_permanent=permanent,
        exception=exception,
    )


def leaves(exception: BaseException) -> Iterator[BaseException]:
    """Itself, or what a group holds."""
    if isinstance(exception, BaseExceptionGroup):
        for inner in exception.exceptions:
            yield from leaves(inner)
    else:
        yield exception


def lost(cause: str) -> Ending:
    return Ending(Outcome.LOST, error=cause, error_type="WorkerLost")


def handed_back(cause: str, *, delay: float = 0, crowd: int | None = None) -> Ending:
    """The task runs again in its place, and spends nothing."""
    return Ending(Outcome.HANDED_BACK, error=cause, error_type="WorkerLost", is_undone=True, delay=delay, crowd=crowd)


def stopped(stop: Stop, limit: float | None) -> Ending:
    """`limit` is the timeout that struck, if one did."""
    match stop:
        case Stop.NONE:
            return lost("its process died")
        case Stop.LAPSE:
            return lost("its worker could not renew its lease")
        case Stop.FORCED:
            return Ending(Outcome.HANDED_BACK, error="its worker was forced to stop", error_type="WorkerLost")
        case Stop.BLOCKING:
            return handed_back("it blocked the event loop that it shared, so it runs alone from now on", crowd=1)
        case Stop.CROWDED:
            return handed_back("its neighbours kept blocking the event loop")
        case Stop.LEFTOVER:
            return lost("an asyncio task that it left behind ignored its cancel")
        case Stop.WISH:
            return Ending(Outcome.STOPPED)
    option = {Stop.TIMEOUT: "timeout", Stop.SILENCE: "heartbeat_timeout", Stop.TOTAL_TIMEOUT: "total_timeout"}[stop]
    error = f"Timed out: its {option}{f' of {limit:g} s' if limit else ''} ran out."
    return Ending(Outcome.TIMEOUT, error=error, error_type="TimedOut", is_permanent=stop is Stop.TOTAL_TIMEOUT)


def describe(exception: BaseException) -> str:
    try:
        message = str(exception)
    except Exception:
        message = "(its message cannot be shown)"
    if isinstance(exception, BaseExceptionGroup):
        message += f": {'; '.join(map(describe, islice(leaves(exception), 3)))}"
    return storable(f"{type(exception).__name__}: {message}" if message else type(exception).__name__, LONGEST_ERROR)


def type_of(exception: BaseException) -> str:
    return storable(type(exception).__name__)


def traceback_of(exception: BaseException) -> str:
    try:
        lines = traceback.format_exception(exception)
    except Exception:  # the exception's own methods have raised
        lines = [*traceback.format_tb(exception.__traceback__), describe(exception)]
    return storable("".join(lines), LONGEST_TRACEBACK)
