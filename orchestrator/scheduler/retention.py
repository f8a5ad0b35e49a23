"""Deletes what has outlived its use: work older than RETENTION, if that is set, and the rates' old starts."""

from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from orchestrator.conf import settings
from orchestrator.models import Confirmation, Operation, Process, Rate, RateStart, Reservation, Step, Task, Work
from orchestrator.models.base import Now, among
from orchestrator.processes.control.deletion import delete, with_descendants
from orchestrator.scheduler.batches import Batches

EVERY = 5.0
BATCH = 500
PATIENCE = 60
"""For one statement on a process with a long history."""


class Retention:
    def __init__(self) -> None:
        self._starts = Batches("rates' starts", 4 * BATCH, field="rate_id")
        self._reservations = Batches("rates' reservations", BATCH, field="rate_id")
        self._confirmations = Batches("old confirmations", BATCH, sized_by=("tasks", "processes"))
        self._records = Batches("old records", BATCH)
        self._tasks = Batches("old tasks", BATCH, patience=PATIENCE)
        self._processes = Batches("old processes", 20, patience=PATIENCE)
        self._has_steps_left = False

    def sweep(self) -> bool:
        return self._forget_rates() | self._forget_records() | self._delete_work()

    def _forget_rates(self) -> bool:
        starts = RateStart.objects.filter(counts_until__lt=Now()).order_by("counts_until")
        reservations = Reservation.objects.filter(at__lt=Now()).order_by("at")
        return self._starts.sweep(starts, _delete_starts) | self._reservations.sweep(reservations, _delete_reservations)

    def _forget_records(self) -> bool:
        more = _delete_some(self._confirmations, Confirmation.objects.filter(at__lt=Now() - timedelta(days=1)))
        retention = settings().retention if settings().record_retention is None else settings().record_retention
        if retention is None:
            return more
        old = Operation.objects.filter(target_name__isnull=False, at__lt=Now() - timedelta(seconds=retention))
        return _delete_some(self._records, old) or more

    def _delete_work(self) -> bool:
        if (retention := settings().retention) is None:
            return False
        # A step goes with its process, unless a restart or a reset has made the process forget it.
        is_on_its_own = Q(parent=None) | ~Exists(Step.objects.filter(id=OuterRef("id")))
        more = self._has_steps_left = False
        for model, batches in ((Task, self._tasks), (Process, self._processes)):
            old = model.objects.filter(is_on_its_own, finished_at__lt=Now() - timedelta(seconds=retention))
            more |= batches.sweep(old.order_by("finished_at").only("id"), partial(self._delete, model))
        return more or self._has_steps_left

    def _delete(self, model: type[Work], works: list[Work]) -> None:
        """Processes with many steps lose those first, a batch at a time."""
        ids = [work.id for work in works]
        steps = Task.objects.filter(parent__in=with_descendants(ids) if model is Process else [])
        if len(some := list(steps.values_list("id", flat=True)[:BATCH])) == BATCH:
            delete(Task, some)
            self._has_steps_left = True
        else:
            delete(model, ids)


def _delete_some(batches: Batches, rows: QuerySet[Any]) -> bool:
    return batches.sweep(rows.only("id"), lambda batch: rows.filter(among("id", [row.id for row in batch])).delete())


def _delete_reservations(batch: list[Reservation]) -> None:
    Reservation.objects.filter(rate_id__in={each.rate_id for each in batch}, at__lte=batch[-1].at).delete()


def _delete_starts(batch: list[RateStart]) -> None:
    rates = {start.rate_id for start in batch}
    RateStart.objects.filter(rate_id__in=rates, counts_until__lte=batch[-1].counts_until).delete()
    locked = list(Rate.objects.filter(id__in=rates).select_for_update(skip_locked=True).values_list("id", flat=True))
    in_use = RateStart.objects.filter(rate_id__in=locked).values("rate_id")
    Rate.objects.filter(id__in=locked).exclude(id__in=in_use).delete()
