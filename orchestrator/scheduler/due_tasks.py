"""Puts scheduled tasks in the line when their time has come."""

from orchestrator.engine import wakeups
from orchestrator.engine.enqueue import rejoin
from orchestrator.models import State, Task
from orchestrator.models.base import Now, seconds_until
from orchestrator.scheduler.batches import Batches

_batches = Batches("due tasks", 500, sized_by=("resources", "inherited"), keeps_order=True)


def sweep() -> bool:
    scheduled = Task.objects.filter(state=State.SCHEDULED, debounce=None).order_by("due_at", "id")
    next_due = scheduled.values_list(seconds_until("due_at"), flat=True)
    delay, more = next_due.first(), False
    if delay is not None and delay <= 0:
        more = _batches.sweep(scheduled.filter(due_at__lte=Now()).only("resources", "inherited"), rejoin)
        delay = next_due.first()
    if delay is not None:
        wakeups.tasks_due_in(delay)
    return more
