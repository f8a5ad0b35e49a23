"""Ends work whose total timeout has run out. A task that runs on a worker is its supervisor's concern."""

from django.db.models import Q

from orchestrator.definitions.definition import REMOTE
from orchestrator.engine import endings
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import exchange
from orchestrator.models import Intent, Process, Reason, State, Task
from orchestrator.models.base import Now
from orchestrator.processes.control.stopping import request_stop
from orchestrator.scheduler.batches import Batches

UNSUPERVISED = Q(fence=None) | Q(runs_on__startswith=REMOTE, wish=None)

_tasks, _processes = Batches("tasks' total timeouts", 100), Batches("processes' total timeouts", 50)


def sweep() -> bool:
    tasks = Task.objects.filter(UNSUPERVISED).only("total_timeout")
    processes = Process.objects.filter(intent=None).defer("arguments", "captured", "error", "traceback")
    more = False
    for rows, batches, stop in ((tasks, _tasks, _fail_tasks), (processes, _processes, _stop_processes)):
        late = rows.filter(deadline__lte=Now(), finished_at=None).order_by("deadline")
        more |= late.exists() and batches.sweep(late, stop)
    return more


def _fail_tasks(tasks: list[Task]) -> None:
    exchange([_timed_out(task) for task in tasks])


def _stop_processes(processes: list[Process]) -> None:
    for process in processes:
        request_stop(process, Intent.TIMEOUT)


def _timed_out(task: Task) -> Ending:
    error = endings.stopped(endings.Stop.TOTAL_TIMEOUT, task.total_timeout).error
    return endings.imposed(task.id, State.FAILED, error=error, error_type="TimedOut", error_reason=Reason.TIMEOUT)
