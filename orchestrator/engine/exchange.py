"""The one way to finish and start: one statement (`sql/exchange.sql`), then what follows."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from django.db import Error

from orchestrator.engine import failures, news, unwatched_ends, wakeups
from orchestrator.engine.endings import Ending
from orchestrator.line import gate, repair
from orchestrator.models import FINAL, State
from orchestrator.store import database, metrics, sealing, sql
from orchestrator.store.redis_link import link

BATCH = 500
"""The most endings in one statement, whose cost for each grows with their number."""
BATCH_BYTES = 4_000_000
"""About the most that one statement carries in each direction, unless it is for a single task."""
_requests = count()


class Request(NamedTuple):
    """Who wants jobs. An exchange that is repeated with the same request gives the same jobs."""

    lease: int
    id: int
    pid: int

    @classmethod
    def under(cls, lease: int) -> "Request":
        return cls(lease, os.getpid() << 40 | next(_requests), os.getpid())


class Job(NamedTuple):
    """An attempt that PostgreSQL has started. Its values are still sealed."""

    task: str
    fence: int
    ticket: int
    lease: int
    number: int
    name: str
    queue: str
    process: str | None
    arguments: str
    by_position: int | None
    captured: str | None
    labels: dict[str, str]
    atomic: bool
    timeout: float | None
    heartbeat_timeout: float | None
    total_timeout: float | None
    time_left: float | None
    has_claims: bool
    scheduled_for: str | None
    failures: int
    retries: int


@dataclass(slots=True)
class Verdict:
    """What came of one ending or one pick."""

    task: str = ""
    name: str = ""
    process: str | None = None
    attempts: int = 0
    state: str = ""
    outcome: str | None = None
    ticket: int | None = None
    line: str | None = None
    """The ticket has `left`, is `holding` or `waiting` for `delay` seconds, or its state is `unknown`."""
    delay: float = 0
    error: str | None = None
    error_type: str | None = None
    error_reason: str | None = None
    is_wished: bool = False
    result: str | None = None
    """Only that of a wish, still sealed."""
    is_new: bool = False
    """This exchange has applied the ending. `finish.sql` gives the fields up to here by position."""
    is_locked: bool = False
    """Somebody has the task locked, so the ending must be given again."""
    told: list[str] | None = None
    """The processes that have a new message."""
    blockers: list[int] | None = None


@dataclass(slots=True)
class Answer:
    ended: list[Verdict] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    told: list[str] = field(default_factory=list)


def exchange(
    endings: Sequence[Ending],
    picks: Sequence[int] = (),
    request: Request | None = None,
    *,
    room: int = BATCH_BYTES,
    wakes: bool = True,
) -> Answer:
    """Joins the open transaction. Unless it `wakes` the processes that it has told, the caller must.

    Once the large arguments of its jobs fill `room`, further picks with large arguments go back to the gate.
    """
    if not (endings or picks):
        return Answer()
    if len(endings) > BATCH or (len(endings) > 1 and sum(each.size for each in endings) > BATCH_BYTES):
        first, rest = exchange(endings[: len(endings) // 2], wakes=wakes), endings[len(endings) // 2 :]
        last = exchange(rest, picks, request, room=room, wakes=wakes)
        return Answer(first.ended + last.ended, last.jobs, first.told + last.told)
    given = json.dumps([each.as_json() for each in endings])
    rows = sql.call_for_worker("exchange", given, sql.array(picks), *request or (None, None, None), room)
    verdicts, jobs = [], []
    for row in rows:
        if type(row) is dict and "job" in row:
            jobs.append(Job(*row["job"]))
        else:
            verdicts.append(Verdict(*row) if type(row) is list else Verdict(**row))
            verdicts[-1].error = sealing.unseal_to_show(verdicts[-1].error)
    told = list({id: None for verdict in verdicts[len(endings) :] for id in verdict.told or ()})
    database.after_commit(lambda: _follow_up(endings, verdicts, told if wakes else ()))
    return Answer(verdicts[: len(endings)], jobs, told)


def _follow_up(endings: Sequence[Ending], verdicts: Sequence[Verdict], processes: Iterable[str]) -> None:
    """Pass the resources on, and wake whoever waits. A sweeper makes up for whatever a crash drops here."""
    answered = list(zip(endings, verdicts, strict=False))
    left = [each for each in verdicts if each.line == "left"]
    if left:
        gate.release(
            [each.ticket for each in left if each.ticket], [news.channel(each.task) for each in left if each.task]
        )
    if moved := [each.ticket for ending, each in answered if ending.crowd and each.ticket]:
        with suppress(Error):  # the gate must learn their new queue
            link().tolerate(lambda: repair.reconcile(moved))
    for verdict in verdicts:
        if verdict.line not in (None, "left"):
            _return_ticket(verdict)
    if delays := [each.delay for each in left if each.state == State.SCHEDULED]:
        wakeups.tasks_due_in(min(delays))
    if processes:
        wakeups.wake_processes(dict.fromkeys(processes, 0))
    if imposed := [each for ending, each in answered if ending.fence is None and each.is_new]:
        unwatched_ends.note([each for each in imposed if each.attempts and each.state in FINAL])
        for verdict in imposed:
            failures.log_imposed(verdict)


def _return_ticket(verdict: Verdict) -> None:
    ticket = verdict.ticket or 0
    try:
        if verdict.line == "unknown":
            link().tolerate(lambda: repair.settle_picks([ticket]))
            return
        if verdict.blockers is not None:  # the gate did not know of them
            metrics.count("refused_starts")
            link().tolerate(lambda: repair.reconcile(verdict.blockers or ()))
    except Error:
        database.discard_connection()  # the exchange has committed, so its answer must reach the caller
    gate.put_back(ticket, holding=verdict.line == "holding", delay=verdict.delay)
