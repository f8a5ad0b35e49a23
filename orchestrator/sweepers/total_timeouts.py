"""Ends work whose total timeout has run out. A running task is its supervisor's concern."""

from orchestrator import database
from orchestrator.execution import endings, moves, transitions
from orchestrator.models import Process, Task, Wish
from orchestrator.models.base import Now
from orchestrator.processes.stopping import request_stop

BATCH = 100


def sweep() -> bool:
    tasks = Task.objects.filter(deadline__lte=Now(), finished_at=None, fence=None).order_by("deadline")
    processes = Process.objects.filter(deadline__lte=Now(), finished_at=None, wish=None).order_by("deadline")
    if not (tasks.exists() or processes.exists()):
        return False
    with database.own_transaction():
        late_tasks = list(tasks.select_for_update(skip_locked=True, no_key=True)[:BATCH])
        for task in late_tasks:
            transitions.end_task(task, moves.failure(endings.stopped(endings.Stop.TOTAL_TIMEOUT, task)))
        late_processes = list(processes.select_for_update(skip_locked=True, no_key=True)[:BATCH])
        for process in late_processes:
            request_stop(process, Wish.TIMEOUT)
    return BATCH in (len(late_tasks), len(late_processes))
