"""What the API takes and gives."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.definitions import typed

MOST_IN_A_BATCH = 10_000
MOST_LISTED = 1000
MOST_STEPS_UNPAGED = 10_000
LONGEST_WAIT = 300.0

State = Literal["scheduled", "waiting", "running", "paused", "stalled", "stopping", "completed", "failed", "canceled"]
Kind = Literal["task", "process"]
When = Annotated[float | str, Field(description="Seconds, or text such as 90s, 3d or 2030-01-31T09:00:00Z.")]

PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("timeout", "heartbeat_timeout", "total_timeout"), typed.parse_timeout),
    **dict.fromkeys(
        ("backoff", "max_backoff", "debounce", "debounce_max", "after_start", "wait"), typed.parse_duration
    ),
    **dict.fromkeys(("run_after", "expires"), typed.parse_duration_or_moment),
    "at": typed.parse_moment,
}


def with_times_read(options: dict[str, Any]) -> dict[str, Any]:
    """JSON has no durations or moments, so they come as people type them."""

    def read(name: str, value: Any) -> Any:
        try:
            if isinstance(value, list):
                return [read(name, each) for each in value]
            return PARSERS[name](value) if isinstance(value, str) else value
        except ValueError as error:
            raise ValueError(f"`{name}`: {error}") from None

    return {name: read(name, value) if name in PARSERS else value for name, value in options.items()}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Error(BaseModel):
    error: str
    message: str


class Start(Body):
    name: str
    input: dict[str, Any] | None = None
    options: dict[str, Any] | None = Field(None, description="Those of using().")
    reason: str = ""


class Batch(Body):
    runs: list[Start] = Field(max_length=MOST_IN_A_BATCH)


class Started(BaseModel):
    id: str
    name: str
    kind: Kind
    is_repeat: bool = Field(description="Its key was taken, so nothing new was stored.")


class StartedBatch(BaseModel):
    runs: list[Started]


class Summary(BaseModel):
    id: str
    kind: Kind
    name: str
    state: State
    labels: dict[str, str]
    key: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None


class Page(BaseModel):
    items: list[Summary]
    next: str | None = Field(description="Send it as `after` for the next page.")


class Progress(BaseModel):
    done: int | float
    total: int | float | None
    message: str


class Step(BaseModel):
    name: str
    state: str
    id: str | None
    kind: str
    due_at: datetime | None


class Blocker(BaseModel):
    id: str | None = Field(description="Null for work outside the key's names.")
    resource: str
    holding: bool


class Run(Summary):
    input: dict[str, Any]
    result: Any
    error_type: str | None
    error_reason: str | None
    progress: Progress | None
    attempts: int
    waiting_for: str | None
    blocked_by: list[Blocker]
    context: dict[str, Any]
    parent: str | None


class Steps(BaseModel):
    items: list[Step]
    next: str | None = Field(description="Send it as `after` for the next page.")


class Hop(BaseModel):
    id: str | None
    name: str | None
    how: str | None


class Line(BaseModel):
    resource: str
    waiters: int


class Cause(BaseModel):
    id: str | None = None
    name: str | None = None
    kind: str
    text: str
    remedy: str
    needs_attention: bool = False
    holds_up: int
    resources: list[Line] = []
    chain: list[Hop]


class Why(BaseModel):
    unfinished: int
    examined: int
    causes: list[Cause]


class Operation(Body):
    reason: str = ""


class Signal(Operation):
    name: str
    payload: Any = None
    key: str | None = Field(None, description="A repeat of it sends nothing.")


class Update(Signal):
    timeout: float = Field(30, ge=0, le=LONGEST_WAIT)


class Query(Body):
    name: str
    payload: Any = None


class Withdraw(Operation):
    name: str


class Resume(Operation):
    accept: bool = False


class Reset(Operation):
    step: str


class MoveTimer(Operation):
    timer: str
    at: str | None = None
    after_start: When | None = None


class Complete(Operation):
    result: Any = None


class Change(Operation):
    timeout: When | None = None
    heartbeat_timeout: When | None = None
    total_timeout: When | None = None
    retries: int = 0
    run_after: When = 0


OPERATIONS: dict[str, type[Operation]] = {
    "signal": Signal,
    "withdraw": Withdraw,
    "resume": Resume,
    "reset": Reset,
    "move-timer": MoveTimer,
    "complete": Complete,
    "change": Change,
}


class Effect(BaseModel):
    id: str
    applied: bool
    note: str = Field(description="Why not or, if it was, what follows.")


class Answer(BaseModel):
    result: Any


ERRORS: dict[Any, type[BaseModel]] = dict.fromkeys((401, 403, 404, 409, 411, 413, 422, 503), Error)
