"""Every exception that users meet."""

from datetime import datetime, timedelta

from django.db import OperationalError


class OrchestratorError(Exception):
    """The base of the errors that the orchestrator raises."""


class NotFound(OrchestratorError, LookupError):
    """Nothing has that id or name."""


class InvalidState(OrchestratorError, RuntimeError):
    """The operation does not apply now. Nothing was changed."""


class StaleWrite(OrchestratorError):
    """Somebody else wrote the row after this copy was loaded."""


class Unavailable(OrchestratorError, OperationalError):
    """The database is out of reach, or has not been migrated."""


class Unreadable(Unavailable):
    """A stored value needs an encryption key that this program lacks, or a storage that is out of reach."""


class Failed(OrchestratorError):
    """A task or process failed.

    `type` is the name of the original exception's class. `reason` is one of `error`, `timeout`, `lost`,
    `expired`, `canceled` and `operator`. Inside a process, `step` names the step.
    """

    def __init__(
        self,
        message: str = "",
        *,
        id: str = "",
        step: str | None = None,
        type: str = "",
        reason: str = "error",
    ) -> None:
        super().__init__(message)
        self.id = id
        self.step = step
        self.type = type
        self.reason = reason


class Canceled(OrchestratorError):
    """There is no result, because the work was canceled."""

    def __init__(self, message: str = "", *, id: str = "") -> None:
        super().__init__(message)
        self.id = id


class Permanent(Exception):
    """Raise this to fail without a retry."""


class PollAgain(Exception):
    """Raise this to run again after a while. The task keeps its resources and spends no retry.

    It takes a duration, a moment, or the text of a Retry-After header.
    """

    def __init__(self, after: timedelta | float | datetime | str) -> None:
        super().__init__(after)
        self.after = after


class Retry(Exception):
    """Raise this to spend a retry, and run again `after` a while in place of the backoff.

    It takes a duration, a moment, or the text of a Retry-After header. With None or other text, the backoff holds.
    """

    after: timedelta | float | datetime | str | None = None

    def __init__(self, after: timedelta | float | datetime | str | None = None) -> None:
        super().__init__(after)
        self.after = after

    def __str__(self) -> str:
        return "the body asked for a retry" + ("" if self.after is None else f" after '{self.after}'")


class Stopped(KeyboardInterrupt):
    """Raised inside a body that must stop: it timed out, was canceled, or its worker is going.

    As a KeyboardInterrupt it passes `except Exception`, and psycopg, subprocess and asyncio all
    abandon what they were waiting for in good order.
    """


class TimedOut(OrchestratorError):
    """Inside a process: the timeout of a signal, an `until` or a hold ran out."""

    def __init__(self, message: str = "", *, step: str | None = None) -> None:
        super().__init__(message)
        self.step = step


class Rejected(OrchestratorError):
    """An update was not applied. A handler raises this to refuse one."""


class Cancellation(BaseException):
    """Raised inside a process's branch that must stop, after its open steps have."""
