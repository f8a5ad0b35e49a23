import json
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from django.db.models import Case, Count, Q, QuerySet, TextField, Value, When

from orchestrator.api.handles import Handle, check_timeout, refuse_endless_wait
from orchestrator.definitions.durations import Duration
from orchestrator.definitions.progress import Progress
from orchestrator.diagnosis import replaying
from orchestrator.diagnosis.blockers import Blocker, blockers_of
from orchestrator.diagnosis.waits import BY_STEP, PROCESS_FIELDS, waits_of
from orchestrator.models import Process, State, Step, Task, Ticket
from orchestrator.models.base import among
from orchestrator.operations import foresight, processes
from orchestrator.operations.record import By, NothingToDo
from orchestrator.processes.replay.records import WORK, Kind

R = TypeVar("R")


class StepInfo(NamedTuple):
    name: str
    state: str
    id: str | None
    """Of the task or the child process."""
    kind: str
    due_at: datetime | None


class StepPlace(NamedTuple):
    """Orders a process's steps as it reached them."""

    position: int
    turn: int
    number: int

    def later_steps(self) -> Q:
        later_turn = Q(turn__gt=self.turn) | Q(turn=self.turn, number__gt=self.number)
        return Q(position__gt=self.position) | Q(position=self.position) & later_turn


class ProcessHandle(Handle[R]):
    _model = Process

    @property
    def attempts(self) -> int:
        return int(self._read("started_at").started_at is not None)

    @property
    def progress(self) -> Progress | None:
        """From `p.progress`, or else of the tasks and children that it has begun so far."""
        process = self._read("progress", "state")
        if process.progress:
            return Progress(*process.progress)
        counts = self._steps().filter(kind__in=WORK).aggregate(total=Count("*"), done=Count("id", ~Q(state="open")))
        at = self._steps().filter(state="open").values_list("name", flat=True).first()
        is_waiting = counts["done"] == counts["total"] and process.state != State.COMPLETED  # which counts as one more
        return Progress(counts["done"], counts["total"] + is_waiting, at or "") if counts["total"] else None

    @property
    def steps(self) -> list[StepInfo]:
        """Its tasks, children, waits and holds, in the order in which it reached them."""
        return list(self._listed_steps().values())

    def _listed_steps(self, matching: Q | None = None, limit: int | None = None) -> dict[StepPlace, StepInfo]:
        steps = self._steps().filter(matching or Q(), kind__in=(*BY_STEP, Kind.HOLD))
        shown = Case(
            When(state=State.COMPLETED, ticket__isnull=False, then=Value("holding")),
            default="state",
            output_field=TextField(),
        )
        rows = list(steps.values_list("name", shown, "target_id", "kind", "due_at", *StepPlace._fields)[:limit])
        are_open = among("id", [target for _, state, target, *_ in rows if target and state == "open"])
        live: dict[Any, str] = {
            id: state
            for model in (Task, Process)
            for id, state in model.objects.filter(are_open).values_list("id", "state")
        }
        return {
            StepPlace(*place): StepInfo(
                name,
                live.get(target, "waiting") if state == "open" else state,
                str(target) if target else None,
                kind,
                due_at,
            )
            for name, state, target, kind, due_at, *place in rows
        }

    @property
    def waiting_for(self) -> str | None:
        process = self._read(*PROCESS_FIELDS)
        return waits_of([process])[process.id].kind

    @property
    def blocked_by(self) -> list[Blocker]:
        """Those in the way of the holds that it waits for."""
        holds = self._waiting_holds().values_list("ticket", "value")
        return [each for ticket, value in holds for each in blockers_of(ticket or 0, **json.loads(value or ""))]

    def signal(self, name: str, payload: Any = None, key: str | None = None, *, reason: str = "") -> None:
        """Joins the open transaction. A repeated key sends nothing."""
        processes.signal(self._id, By(reason), name, payload, key)

    def update(
        self, name: str, payload: Any = None, key: str | None = None, timeout: Duration | None = 30, *, reason: str = ""
    ) -> Any:
        """The handler's reply, or raises Rejected. After a TimeoutError it may still apply."""
        patience = check_timeout(timeout)
        refuse_endless_wait("update()")
        return processes.update(self._id, By(reason), name, payload, key, patience)

    def query(self, name: str, payload: Any = None) -> Any:
        """The handler's answer, or raises Rejected. It replays the process here, and writes nothing."""
        return replaying.query(self._id, name, payload)

    def withdraw(self, name: str, *, reason: str = "") -> None:
        """Discard the signals of that name that it has not taken, including one that has stalled it."""
        with suppress(NothingToDo):
            processes.withdraw(self._id, By(reason), name)

    def cancel(self, reason: str = "") -> None:
        """Stop its open steps, and then let its code clean up."""
        with suppress(NothingToDo):
            processes.cancel(self._target, By(reason))

    def terminate(self, reason: str = "") -> None:
        """Stop its open steps, and run no more of its code."""
        processes.terminate(self._target, By(reason))

    def pause(self, reason: str = "") -> None:
        processes.pause(self._target, By(reason))

    def resume(self, accept: bool = False, *, reason: str = "") -> str | None:
        """Gives a warning if it will stall again under this program's code."""
        return foresight.resume(self._target, By(reason), accept)

    def retry(self, reason: str = "") -> None:
        processes.retry(self._id, By(reason))

    def reset(self, step: str, *, reason: str = "") -> str | None:
        """Gives a warning if it will stall under this program's code."""
        return foresight.reset(self._id, By(reason), step)

    def refresh(self, reason: str = "") -> None:
        processes.refresh(self._id, By(reason))

    def move_timer(
        self, name: str, *, at: datetime | None = None, after_start: Duration | None = None, reason: str = ""
    ) -> None:
        processes.move_timer(self._id, By(reason), name, at, after_start)

    def _steps(self) -> QuerySet[Step]:
        return Step.objects.filter(process=self._id).order_by(*StepPlace._fields)

    def _waiting_holds(self) -> QuerySet[Step]:
        return self._steps().filter(ticket__in=Ticket.objects.filter(holding=False).values("number"))
