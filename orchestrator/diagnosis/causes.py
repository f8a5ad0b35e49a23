"""Why work that waits for no other work has not ended, and what an operator can do about it."""

import shlex
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from orchestrator.definitions import registry
from orchestrator.definitions.definition import DJANGO_PREFIX, remote_name
from orchestrator.definitions.typed import spell_moment
from orchestrator.diagnosis.waits import OpenStep, Wait
from orchestrator.line.gate import CONTROL
from orchestrator.models import Message, Process, State, Task, Work, Worker
from orchestrator.processes.replay.records import Kind

LEEWAY = 5


class Cause(NamedTuple):
    kind: str
    text: str
    remedy: str
    actions: Sequence[str] = ()
    """The operations that the remedy speaks of."""
    needs_attention: bool = False
    """It will not pass by itself."""
    prefill: dict[str, str] | None = None
    """Options for those operations."""


def of_task(task: Task, wait: Wait, workers: Sequence[Worker]) -> Cause:
    is_remote = remote_name(task.runs_on) is not None
    if task.state == State.STOPPING and is_remote:
        text = "is stopping, and keeps its resources until its remote worker reports or its time runs out"
        return Cause(
            "stopping", text, f"Only if that worker is gone: orchestrator change {task.id} --timeout 1s", ("change",)
        )
    if task.state == State.STOPPING:
        return Cause("stopping", "is stopping", "Its body is killed when STOP_GRACE is over.")
    if task.state == State.RUNNING:
        remedy = f"If it is stuck: orchestrator change {task.id} --timeout 1s, or orchestrator cancel {task.id}"
        return Cause(
            "running", f"is running; it first started at {spell_moment(task.started_at)}", remedy, ("change", "cancel")
        )
    if task.debounce and not task.key:
        return _debounced(task)
    if moment := wait.until:
        kind = task.resting_for or "scheduled"
        if kind == "rate":
            return Cause(
                kind,
                f"is over its rate, and starts at {_due(moment)}",
                "Wait, or deploy a higher rate for later tasks.",
            )
        text = f"waits for its {kind} at {_due(moment)}" if task.resting_for else f"is scheduled for {_due(moment)}"
        return Cause(kind, text, f"To run it now: orchestrator change {task.id} --run-after 0", ("change", "cancel"))
    if is_remote:
        return _ready_for_a_remote_worker(task, workers)
    local = [worker for worker in workers if worker.remote_for is None]
    serving = [worker for worker in local if task.queue == CONTROL or worker.serves(task.queue)]
    if not serving:
        role = "scheduler" if task.queue == CONTROL else f"worker -Q {task.queue}"
        return Cause(
            "no worker",
            f"is ready, but no worker serves the queue {task.queue}",
            f"Start one: orchestrator {role}",
            (),
            True,
        )
    if not (task.name.startswith(DJANGO_PREFIX) or any(task.name in worker.names for worker in serving)):
        remedy = f"{_how_to_load(task.name)} If it was renamed, add its former name to `aliases`."
        return Cause("unknown name", "is ready, but no worker knows its name", remedy, ("cancel",), True)
    slot = f"a free {'IO ' * bool(task.runs_on)}slot in the queue {task.queue}"
    turn = "" if task.fair is None else f", and for the turn of {task.fair} (weight {task.weight or 1:g})"
    expiry = f". It expires at {_due(task.expires_at)}" if task.expires_at and not task.started_at else ""
    return Cause("busy", f"is ready, and waits for {slot}{turn}{expiry}", "Add workers if this lasts.")


def _how_to_load(name: str) -> str:
    """A name is by default that of its module and function."""
    module = name.rpartition(".")[0]
    which = f"its module ({module}, by its name)" if module else "its module"
    return (
        "Deploy the code that defines it, and restart the roles. They load only each app's `tasks` module, so add "
        f"{which} to ORCHESTRATOR['IMPORTS'] if that does not import it."
    )


def of_process(process: Process, steps: Sequence[OpenStep], workers: Sequence[Worker]) -> Cause:
    id = process.id
    if process.state == State.STALLED:
        may_accept = "accept=True" in (process.error or "")
        consent = f", or: orchestrator resume {id} --accept" if may_accept else ""
        may_cancel = not process.position or (process.can_clean_up and not process.intent)
        way_out = "cancel" if may_cancel else "terminate"
        withdrawal = (
            f" If a signal stalled it: orchestrator withdraw {id} --signal NAME."
            if may_cancel and any(step.kind == Kind.SIGNAL for step in steps)
            else ""
        )
        remedy = f"Deploy a fix{consent}.{withdrawal} To give it up: orchestrator {way_out} {id}"
        actions = ("resume",) * may_accept + ("withdraw",) * bool(withdrawal) + (way_out,)
        return Cause("stalled", f"is stalled: {process.error}", remedy, actions, True)
    if process.state == State.PAUSED:
        return Cause("paused", "is paused", f"orchestrator resume {id}", ("resume",), True)
    if process.debounce and not process.key:
        return _debounced(process)
    if process.state == State.SCHEDULED:
        return Cause(
            "scheduled",
            f"is scheduled for {_due(process.due_at)}",
            f"To call it off: orchestrator cancel {id}",
            ("cancel",),
        )
    if not any(process.name in worker.names for worker in workers):
        remedy = "Start `orchestrator scheduler`, with the code that defines it."
        remedy += f" {_how_to_load(process.name)}" if any(worker.remote_for is None for worker in workers) else ""
        return Cause("no decider", "cannot go on: no scheduler or worker that knows it is running", remedy, (), True)
    versions = {(worker.versions or {}).get(process.name) for worker in workers} - {None}
    if len(versions) > 1 and (process.intent or Message.objects.filter(process=id, seen=False).exists()):
        remedy = "If this lasts, the roles with the newer code are busy: deploy it to a scheduler."
        return Cause("deciding", "is left to the newer of two versions of its code", remedy)
    for step in sorted(steps, key=lambda step: step.kind != Kind.TIMER):
        name, until = shlex.quote(step.name), f" until {_due(step.due_at)}" if step.due_at else ""
        if step.kind == Kind.TIMER:
            remedy = f"To wake it: orchestrator move-timer {id} --timer {name} --at now"
            return Cause(
                "timer",
                f"sleeps on the timer {name}{until}",
                remedy,
                ("move-timer", "cancel"),
                False,
                {"timer": step.name},
            )
        if step.kind == Kind.SIGNAL:
            remedy = f"To send it: orchestrator signal {id} --signal {name}"
            return Cause(
                "signal",
                f"waits for the signal {name}{until}",
                remedy,
                ("signal", "cancel"),
                False,
                {"name": step.name},
            )
        if step.kind == Kind.UNTIL:
            return Cause("signal", f"waits for the condition {name}{until}", "Send it an update.", ("cancel",))
    return Cause("deciding", "is about to be decided", "If this lasts: orchestrator health")


def _ready_for_a_remote_worker(task: Task, workers: Sequence[Worker]) -> Cause:
    if pollers := pollers_for(task.name, task.queue, workers):
        names = ", ".join(sorted(each.name for each in pollers)[:3])
        return Cause(
            "busy", f"is ready, and waits for a remote worker's next poll: {names}", "Add workers if this lasts."
        )
    definition = registry.known(task.name)
    if definition and not definition.options.remote:
        text = "was stored as remote, and this code runs it locally"
        return Cause("no worker", text, f"orchestrator cancel {task.id}, and then retry it.", ("cancel",), True)
    text = f"is ready, but no remote worker has polled for {task.name} in the queue {task.queue} lately"
    remedy = "Start one, with a key that can work on that name. `orchestrator health` lists those that poll."
    return Cause("no worker", text, remedy, (), True)


def pollers_for(name: str, queue: str, workers: Sequence[Worker]) -> list[Worker]:
    names = definition.names if (definition := registry.known(name)) else (name,)
    return [worker for worker in workers if worker.remote_for in names and worker.serves(queue)]


def _debounced(work: Work) -> Cause:
    soonest, latest = spell_moment(work.due_at), spell_moment(work.debounce_until)
    text = f"is debounced until {soonest}, or with further calls until {latest}"
    return Cause("debounce", text, f"Wait. To call it off: orchestrator cancel {work.id}", ("cancel",))


def _due(moment: datetime | None) -> str:
    is_overdue = moment and moment < timezone.now() - timedelta(seconds=LEEWAY)
    return spell_moment(moment) + ", which is overdue" * bool(is_overdue)
