"""Plays worker and scheduler, with the real transitions and replay. PostgreSQL's own check keeps the order."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from datetime import datetime, timedelta
from threading import current_thread, main_thread
from typing import Any, Self, cast
from unittest import mock
from uuid import UUID

from django.db.models import Min, Q

from orchestrator.api import handles
from orchestrator.api.handles import Handle
from orchestrator.api.lookup import get
from orchestrator.definitions import registry
from orchestrator.definitions.declared import Declared
from orchestrator.definitions.definition import ProcessDefinition
from orchestrator.definitions.durations import Duration, seconds
from orchestrator.engine import leases, news
from orchestrator.engine.exchange import Job, Request, exchange
from orchestrator.models import FINAL, Message, Process, RateStart, State, Task, Ticket
from orchestrator.models.base import Now
from orchestrator.models.process import DECIDABLE, IS_HELD_BACK
from orchestrator.models.work import MAY_EXPIRE
from orchestrator.processes.decide.cache import Cache
from orchestrator.processes.decide.decider import Decider
from orchestrator.runner.attempt import Attempt, Host
from orchestrator.runner.executors.main_thread import MainThreadExecutor
from orchestrator.runner.isolation.baseline import Baseline
from orchestrator.runner.slot import Slot
from orchestrator.scheduler import debounced_calls, due_tasks, expired_work, total_timeouts
from orchestrator.scheduler.cycles import break_a_cycle
from orchestrator.store import database, redis_link
from orchestrator.testing import clock, transactions

MOST_MOVES = 20_000
FOR_EVER = timedelta(days=365_000).total_seconds()


class Inline:
    def __init__(self) -> None:
        self.decider = Decider(Cache(most_processes=0))
        self._clock = clock.TestClock()
        self._patches = ExitStack()
        self._state_at_entry = transactions.StateAtEntry()
        self._noticed: set[UUID] = set()
        self._turns: dict[tuple[str, int, str | None], float] = {}

    @property
    def now(self) -> datetime:
        return self._clock.now

    def drain(self) -> None:
        """Run everything that can run without time passing."""
        lease = leases.take_alone("inline", FOR_EVER)
        for _ in range(MOST_MOVES):
            while debounced_calls.sweep() or due_tasks.sweep() or expired_work.sweep() or total_timeouts.sweep():
                pass
            if not (self._decide() or self._start_one(lease.id) or break_a_cycle()):
                leases.give_up(lease)
                return
        raise AssertionError(f"The work has not come to rest after {MOST_MOVES:,} moves.\n{self._unfinished()}")

    def advance(self, duration: Duration) -> None:
        """Let time pass, and run what falls due, each thing at its own moment."""
        target = self.now + timedelta(seconds=seconds("The duration", duration))
        self.drain()
        while self.now < target:
            self._clock.set(min([target, *self._next_moments()]))
            self.drain()

    def stub(self, work: Declared[..., Any], function: Callable[..., Any]) -> None:
        """Run `function` in place of a task's body or a process's code. It gets the arguments, and no `p`."""
        if not isinstance(work, Declared):
            raise TypeError(f"stub takes a @task or a @process, not {work!r}.")

        async def as_process(_: object, /, *args: Any, **kwargs: Any) -> Any:
            value = as_task(*args, **kwargs)
            return await value if inspect.isawaitable(value) else value

        def as_task(*args: Any, **kwargs: Any) -> Any:
            call = work.definition.signature.bind(args, kwargs)
            return function(*call.args, **call.kwargs)

        is_process = isinstance(work.definition, ProcessDefinition)
        self._patches.enter_context(
            mock.patch.object(work.definition, "function", as_process if is_process else as_task)
        )

    @contextmanager
    def installed(self) -> Iterator[Self]:
        read = Handle._read

        def read_and_notice(handle: Handle[Any], *fields: str) -> Any:
            row = read(handle, *fields)
            if "state" in fields and row.state == State.STALLED:
                self._noticed.add(row.id)
            return row

        def is_in_transaction() -> bool:
            return any(not block._from_testcase for block in connection.atomic_blocks[tests_own:])  # type: ignore[attr-defined]

        connection = database.connection()
        tests_own = len(connection.atomic_blocks)
        with self._patches as patches:
            patches.callback(lambda: clock.tell(connection.connection, ""))
            patches.enter_context(connection.execute_wrapper(self._clock.before_each_query))
            patches.enter_context(mock.patch.object(redis_link, "stand_in", redis_link.NoRedis()))
            patches.enter_context(mock.patch.object(news, "instead_of_waiting", self._drain_and_look))
            patches.enter_context(mock.patch.object(handles, "is_in_transaction", is_in_transaction))
            patches.enter_context(mock.patch.object(Handle, "_read", read_and_notice))
            yield self
            if not connection.needs_rollback:
                stalled = Process.objects.filter(state=State.STALLED).exclude(id__in=self._noticed)
                if process := stalled.first():
                    raise AssertionError(f"{process} has stalled: {process.error}\n{process.traceback}")

    def _drain_and_look(self, id: UUID, look: Callable[[], Any]) -> Any:
        self.drain()
        if (found := look()) is None:
            get(id).state  # noqa: B018 - a stall that this error reports has been noticed
            raise TimeoutError(f"Nothing more happens until time advances or a message comes.\n{self._unfinished()}")
        return found

    def _decide(self) -> bool:
        mail = Message.objects.filter(seen=False).values("process")
        due = Process.objects.filter(
            Q(id__in=mail) | Q(~IS_HELD_BACK, state__in=DECIDABLE, due_at__lte=Now())
        ).order_by("id")
        found = list(due.values_list("id", "name"))
        for id, name in found:
            registry.named(name)
            self.decider.decide_once(id)
        return bool(found)

    def _start_one(self, lease: int) -> bool:
        """No time passes here, so a task counts as one unit of its fair name's time."""
        rows = list(Ticket.objects.filter(Q(holding=False) | Q(ready_at__lte=Now())))
        rows = [row for row in rows if not _is_left_to_a_remote_worker(row)]
        turns = self._turns = {name: self._turns[name] for name in map(_fair_name, rows) if name in self._turns}
        least = min(turns.values(), default=0)
        rows.sort(key=lambda row: (-row.priority, turns.setdefault(_fair_name(row), least), row.number))
        for ticket in (each for row in rows for each in [*_earlier_on_its_limits(row, rows), row]):
            answer = exchange([], [ticket.number], Request.under(lease))
            for job in answer.jobs:
                name = _fair_name(ticket)
                turns.update({each: max(turn, turns[name]) for each, turn in turns.items() if each[:2] == name[:2]})
                turns[name] += 1 / (ticket.traits or {}).get("weight", 1)
                self._run(job)
            if answer.jobs or answer.told:
                return True
        return False

    def _run(self, job: Job) -> None:
        definition = registry.known(job.name) or registry.named(job.name)
        with self._state_at_entry.as_on_a_worker():
            host, slot = Host(), Slot()
            host.baseline = Baseline(Context(), with_signals=current_thread() is main_thread(), with_caches=True)
            slot.begin(job, 0)
            executor = cast(MainThreadExecutor, Attempt(job, definition, slot, host, MainThreadExecutor).executor)
            ending = executor.run()
            executor.tell(ending, exchange([ending]).ended[0])

    def _next_moments(self) -> list[datetime]:
        upcoming = (
            (Task.objects.filter(state=State.SCHEDULED), "due_at"),
            (Task.objects.filter(finished_at=None), "deadline"),
            (Process.objects.filter(state__in=DECIDABLE), "due_at"),
            (Process.objects.filter(finished_at=None), "deadline"),
            *((model.objects.filter(MAY_EXPIRE), "expires_at") for model in (Task, Process)),
            (Ticket.objects.all(), "ready_at"),
            (RateStart.objects.all(), "counts_until"),
        )
        firsts = (rows.filter(**{f"{field}__gt": self.now}).aggregate(at=Min(field))["at"] for rows, field in upcoming)
        return [moment for moment in firsts if moment]

    def _unfinished(self) -> str:
        lines = []
        for model in (Process, Task):
            for work in model.objects.filter(finished_at=None).order_by("id")[:10]:
                handle = get(work.id)
                steps = [step.name for step in getattr(handle, "steps", []) if step.state not in FINAL]
                why = (
                    work.error
                    if work.state == State.STALLED
                    else handle.waiting_for and f"waiting for {handle.waiting_for}"
                )
                if (definition := registry.known(work.name)) and not definition.has_body:
                    why = f"{why}. It is remote, so stub it or complete it"
                lines.append(f"  {work} is {work.state}: {why or ''} {', '.join(steps[:10])}".rstrip(": "))
        return "\n".join(lines)


def _is_left_to_a_remote_worker(ticket: Ticket) -> bool:
    return bool((definition := registry.known(ticket.label)) and not definition.has_body)


def _fair_name(ticket: Ticket) -> tuple[str, int, str | None]:
    return ticket.queue, ticket.priority, (ticket.traits or {}).get("fair")


def _earlier_on_its_limits(ticket: Ticket, rows: list[Ticket]) -> list[Ticket]:
    """Permits go first come, first served, whatever the priorities. The gate sees to that, and PostgreSQL does not."""
    if not ticket.limits:
        return []
    earlier = (each for each in rows if each.number < ticket.number and ticket.limits.keys() & (each.limits or {}))
    return sorted(earlier, key=lambda each: each.number)
