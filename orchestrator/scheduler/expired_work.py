"""Fails work that has not started before it `expires`."""

from django.db.models import Q

from orchestrator.engine import endings, wakeups
from orchestrator.engine.exchange import exchange
from orchestrator.models import Process, Reason, State, Task
from orchestrator.models.base import Now, seconds_until
from orchestrator.models.work import MAY_EXPIRE
from orchestrator.processes.control.conclusion import Conclusion, conclude
from orchestrator.scheduler.batches import Batches

ERROR = "Expired: it had not started in time."

_tasks, _processes = Batches("expired tasks", 500), Batches("expired processes", 50)


def sweep() -> bool:
    more = False
    for model, batches, fail in ((Task, _tasks, _fail_tasks), (Process, _processes, _fail_processes)):
        # A debounced call's duration counts anew when it is let go.
        counts = Q(debounce=None) | Q(expires_after=None) | Q(key__isnull=False)
        unstarted = model.objects.filter(MAY_EXPIRE, counts).order_by("expires_at")
        delays = unstarted.values_list(seconds_until("expires_at"), flat=True)
        if (delay := delays.first()) is not None and delay <= 0:
            more |= batches.sweep(unstarted.filter(expires_at__lte=Now()).only("id"), fail)
            delay = delays.filter(expires_at__gt=Now()).first()
        if delay is not None:
            wakeups.sweep_in(wakeups.EXPIRED_WORK, delay)
    return more


def _fail_tasks(tasks: list[Task]) -> None:
    failure = {"error": ERROR, "error_type": "Expired", "error_reason": Reason.EXPIRED}
    exchange([endings.imposed(task.id, State.FAILED, **failure) for task in tasks])


def _fail_processes(processes: list[Process]) -> None:
    for process in processes:
        conclude(process.id, Conclusion(State.FAILED, None, ERROR, "Expired", Reason.EXPIRED, failed_at=1))
