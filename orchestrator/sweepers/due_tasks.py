"""Puts scheduled tasks in the line when their time has come."""

import json

from django.db.models.functions import Now

from orchestrator import database
from orchestrator.claims import line, repair
from orchestrator.execution import wakeups
from orchestrator.models import State, Task
from orchestrator.models.base import seconds_until
from orchestrator.redis_link import link

BATCH = 500


def sweep() -> bool:
    scheduled = Task.objects.filter(state=State.SCHEDULED).order_by("due_at", "id")
    with database.atomic():
        # One at a time, or two schedulers would draw tickets out of order.
        if not database.try_transaction_lock("due tasks"):
            wakeups.tasks_due_in(0.05)
            return False
        due = scheduled.filter(due_at__lte=Now()).select_for_update(skip_locked=True, no_key=True)
        rows = [
            {"id": str(task.id), "claims": line.claims_for(task.resource_modes)}
            for task in due.only("resources")[:BATCH]
        ]
        tickets = database.call("rejoin", json.dumps(rows)) if rows else []
    link().tolerate(lambda: repair.reconcile(tickets))
    if len(rows) == BATCH:
        return True
    delay = scheduled.values_list(seconds_until("due_at"), flat=True).first()
    if delay is not None:
        wakeups.tasks_due_in(delay)
    return False
