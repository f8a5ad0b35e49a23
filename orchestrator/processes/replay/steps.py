"""A step or a wait, as process code holds it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.errors import Failed, TimedOut
from orchestrator.processes.replay.branches import Branch, Future
from orchestrator.processes.replay.records import WORK, Delivery, Record

if TYPE_CHECKING:
    from orchestrator.processes.replay.replay import Replay

T = TypeVar("T")


class StepFuture(Future[T]):
    """Awaiting it gives the result, or raises Failed or TimedOut."""

    def __init__(self, replay: "Replay", record: Record, decode: Callable[[str], Any]) -> None:
        super().__init__(replay.loop)
        self.record = record
        self.state = "running"
        """Then `completed`, `failed` or `canceled`."""
        self._replay = replay
        self.decode = decode

    def __repr__(self) -> str:
        return f"<Step {self.name}: {self.state}>"

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def result(self) -> T | None:
        """None unless it has completed."""
        return self.value  # type: ignore[no-any-return]

    def stop(self) -> None:
        if self.done or self.stopping:
            return
        self.stopping = True
        if self.record.kind not in WORK:
            self._replay.to_answer.append(self)
        elif self.record.open and not self.record.stopping:
            self._replay.decision.stops.append(self.record)

    def watched_by(self, branch: Branch) -> None:
        super().watched_by(branch)
        # It was begun outside these holds, and yet they cannot end without it. The cycle check must know.
        outside = [hold.id for hold in branch.holds if hold.id not in self.record.holds]
        if outside and not self.done and self.record.kind in WORK:
            self.record.holds += outside
            self._replay.decision.awaited_in_holds.append(self.record)

    def end(self, delivery: Delivery) -> None:
        # The second release marked a signal that holds a secret, in the column that is otherwise its outcome.
        self.state = delivery.outcome or "completed" if delivery.kind != "signal" else "completed"
        if self.state == "completed":
            # A result that no longer fits its type must not stand in the way of a cancel.
            with suppress(Exception) if self.stopping else nullcontext():
                self.resolve(self.decode(delivery.payload or "null"))
            self.resolve()
        elif self.state == "failed" and delivery.error_reason == "timeout" and self.record.kind not in WORK:
            self.resolve(exception=TimedOut(f"The wait for {self.name} timed out.", step=self.name))
        else:
            canceled = self.state == "canceled"
            failure = Failed(
                f"Step {self.name} was canceled." if canceled else f"Step {self.name} failed: {delivery.error}",
                id=delivery.name,
                step=self.name,
                type="Canceled" if canceled else delivery.error_type or "",
                reason="canceled" if canceled else delivery.error_reason or "error",
            )
            self.resolve(exception=failure)
