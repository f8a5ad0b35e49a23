"""The state of the whole installation."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, OuterRef, QuerySet, Subquery

from orchestrator.definitions.definition import LOOP, THREAD
from orchestrator.diagnosis.health import Check, check_health
from orchestrator.diagnosis.resources import Contention, most_contended
from orchestrator.models import Attempt, Minute, Process, State, Task, Work, Worker
from orchestrator.store import database

SHOWN = 10
MINUTES = 60


class LiveWorker(NamedTuple):
    name: str
    queues: list[str]
    slots: int
    busy: int
    draining: bool
    started_at: datetime
    io_slots: int
    io_busy: int
    loop_lag: float | None
    remote_for: str | None

    @property
    def serves(self) -> str:
        return serves_in_words(self.queues, self.remote_for)


@dataclass
class Status:
    now: datetime
    tasks: dict[str, int]
    processes: dict[str, int]
    checks: list[Check]
    workers: list[LiveWorker]
    contended: list[Contention]
    stalled: list[Work]
    failed: list[Work]
    """The latest, of the last day."""
    minutes: list[Minute]


def status() -> Status:
    now = database.now()
    runs_on = Subquery(Task.objects.filter(id=OuterRef("task")).values("runs_on"))
    running = Attempt.objects.filter(ended_at=None).annotate(runs_on=runs_on).values_list("worker", "runs_on")
    busy: Counter[tuple[int, bool]] = Counter()
    for worker, place, count in running.annotate(count=Count("*")):
        busy[worker, place in (LOOP, THREAD)] += count
    workers = [
        worker for remote in (False, True) for worker in Worker.live(remote=remote).defer("names").order_by("name")
    ]
    failed: list[Work] = [
        work
        for model in (Process, Task)
        for work in _brief(model)
        .filter(state=State.FAILED, parent=None, finished_at__gt=now - timedelta(days=1))
        .order_by("-id")[:SHOWN]
    ]
    return Status(
        now=now,
        tasks=_counts(Task, (State.PAUSED, State.STALLED)),
        processes=_counts(Process, (State.WAITING,)),
        checks=check_health(),
        workers=[
            LiveWorker(
                w.name,
                w.queues,
                w.slots,
                busy[w.id, False],
                w.draining,
                w.started_at,
                w.io_slots or 0,
                busy[w.id, True],
                w.loop_lag,
                w.remote_for,
            )
            for w in workers
        ],
        contended=most_contended(SHOWN, at_least=2),
        stalled=list(_brief(Process).filter(state=State.STALLED).order_by("id")[:SHOWN]),
        failed=sorted(failed, key=lambda work: work.finished_at or now, reverse=True)[:SHOWN],
        minutes=_last_minutes(now),
    )


def serves_in_words(queues: list[str], remote_for: str | None) -> str:
    return f"{remote_for} in {', '.join(queues)}, remotely" if remote_for else ", ".join(queues) or "decisions"


def _brief(model: type[Work]) -> QuerySet[Work]:
    return model.objects.only("name", "state", "error", "finished_at")


def _counts(model: type[Work], impossible: tuple[str, ...]) -> dict[str, int]:
    counts = dict(model.objects.values_list("state").annotate(count=Count("*")))
    return {state: counts.get(state, 0) for state in State.values if state not in impossible}


def _last_minutes(now: datetime) -> list[Minute]:
    starts = [now.replace(second=0, microsecond=0) - timedelta(minutes=ago) for ago in reversed(range(MINUTES))]
    stored = Minute.objects.in_bulk(starts)
    return [stored.get(start) or Minute(start=start) for start in starts]
