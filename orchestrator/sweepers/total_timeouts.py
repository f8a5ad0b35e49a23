"""Fails tasks whose total timeout ran out between attempts. A running one is its supervisor's concern."""

from django.db.models.functions import Now

from orchestrator import database
from orchestrator.execution import endings, moves, transitions
from orchestrator.models import Task

BATCH = 100


def sweep() -> bool:
    overdue = Task.objects.filter(deadline__lte=Now(), finished_at=None, fence=None).order_by("deadline")
    with database.atomic():
        tasks = list(overdue.select_for_update(skip_locked=True, no_key=True)[:BATCH])
        for task in tasks:
            transitions.end_task(task, moves.failure(endings.stopped(endings.Stop.TOTAL_TIMEOUT, task)))
    return len(tasks) == BATCH
