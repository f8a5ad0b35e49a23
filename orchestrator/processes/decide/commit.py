"""Writes a decision in one transaction."""

import json
from datetime import datetime
from itertools import chain
from typing import Any

from orchestrator.engine import endings, enqueue, news
from orchestrator.engine.endings import cause_of
from orchestrator.engine.exchange import Job
from orchestrator.errors import StaleWrite
from orchestrator.models import Context, State, Step
from orchestrator.processes.control import conclusion, grants, refresh, stalls, stopping
from orchestrator.processes.control.conclusion import Conclusion
from orchestrator.processes.decide import launch
from orchestrator.processes.decide.deliveries import Findings
from orchestrator.processes.decide.history import Snapshot
from orchestrator.processes.decide.launch import Offer
from orchestrator.processes.replay.branches import FOREIGN_AWAIT, Stall
from orchestrator.processes.replay.records import WORK, Decision, Delivery, Kind, Plan
from orchestrator.store import database, sealing, sql


def commit(
    snapshot: Snapshot, findings: Findings, end: Conclusion | None, offer: Offer | None
) -> tuple[float, Job | None]:
    """The seconds until the process is next due, and the job for the offer, if a step took it.

    Raises StaleWrite if the process has changed since the snapshot.
    """
    decision, job = findings.decision, None
    if not end and decision.is_plain() and (calls := launch.as_one_batch(snapshot, decision.plans)) is not None:
        request = (
            offer.request if offer and calls and launch.may_start_first(list(calls.values()), offer) else [None] * 3
        )
        inputs = (call.input.text for call in calls.values())
        with sealing.writing(chain(inputs, (each.reply or each.payload for each in decision.delivered))):
            changes, rows = _changes(snapshot, findings), launch.rows_of(snapshot, decision.plans, calls)
            due_in, stored, started = _guarded("commit_with_tasks", snapshot, json.dumps(changes), rows, *request)
        if started:
            stored[0][0].append(True)  # its entry is a holder's
        enqueue.follow_up(*stored[:2])
        job = Job(*started) if started else None
    else:
        with database.own_transaction():
            due_in = _guarded("commit", snapshot, json.dumps(_changes(snapshot, findings)))
            launch.resume(snapshot, decision.resumed)
            launch.launch(snapshot, [plan for plan in decision.plans if not plan.record.deferred])
            _apply_effects(snapshot, decision)
            if end:
                conclusion.conclude(snapshot.id, end)
    if any(delivery.kind == "update" for delivery in (*decision.delivered, *decision.dropped)):
        news.announce(snapshot.id)
    if findings.bug:
        stalls.tell(snapshot.id, snapshot.name, explain(findings.bug), findings.bug, snapshot.stalled_by)
    return float(due_in), job


def _guarded(function: str, snapshot: Snapshot, *arguments: object) -> Any:
    answer = sql.call_for_worker(function, snapshot.id, snapshot.version, *arguments)
    if answer is None:
        raise StaleWrite(f"Process {snapshot.id} has changed.")
    return answer


def _apply_effects(snapshot: Snapshot, decision: Decision) -> None:
    if decision.context:
        Context.of(snapshot.id).apply(lambda values: [values.update(changes) for changes in decision.context])
    if decision.stops:
        stopping.stop_steps(snapshot.id, [record.id for record in decision.stops])
    if decision.releases:
        grants.release(Step.objects.filter(id__in=[record.id for record in decision.releases]))
    for record in decision.releases:
        record.in_line = False
    for record in decision.joins:
        grants.regain(record, snapshot.place)
    for record in decision.awaited_in_holds:
        Step.objects.filter(id=record.id).update(holds=record.holds, in_hold=True)
    if decision.excused:
        Step.objects.filter(id__in=[record.id for record in decision.excused]).update(excused=True)
    for plan in decision.reached_again:
        Step.objects.filter(id=plan.record.id).update(
            excused=False, position=plan.position, turn=plan.turn, trouble=plan.trouble
        )
    if decision.refreshed:
        refresh.adopt(snapshot.id, decision.refreshed)


def _changes(snapshot: Snapshot, findings: Findings) -> dict[str, Any]:
    decision, bug = findings.decision, findings.bug
    messages = [*decision.delivered, *decision.dropped]
    cancel_is_next = bug and not snapshot.stalled_by and any(each.kind == "cancel" for each in snapshot.inbox)
    state = State.RUNNING if snapshot.state == State.SCHEDULED else snapshot.state
    if bug and not cancel_is_next:
        state, due = State.PAUSED if state == State.PAUSED else State.STALLED, "never"
    else:
        # Stopped steps mostly end in this very commit, and this child has the replay that their outcomes need.
        due = "now" if findings.more or cancel_is_next or decision.stops else "timers"
    return {
        "now": snapshot.now,
        "state": state,
        "due": due,
        "outdates_caches": bool(decision.abandoned),
        "replayed": findings.replayed,
        "progress": findings.progress,
        "new_bytes": findings.new_bytes + sum(len(plan.record.value or "") for plan in decision.plans),
        "position": snapshot.position + len(decision.delivered),
        "step_count": snapshot.step_count + len(decision.plans),
        "error": bug and sealing.seal(explain(bug)),
        "error_cause": bug and cause_of(explain(bug)),
        "error_type": bug and endings.type_of(bug),
        "traceback": bug and sealing.seal(endings.traceback_of(bug)),
        "steps": [_step(plan, snapshot) for plan in decision.plans],
        "messages": {each.id: _message(each) for each in messages if each.id},
        "own_messages": [_own_message(each) for each in messages if not each.id],
        "ended_steps": {each.step: each.outcome or State.COMPLETED for each in decision.delivered if each.step},
        "seen": list(set(snapshot.unseen).difference(delivery.id for delivery in messages)),
    }


def _step(plan: Plan, snapshot: Snapshot) -> dict[str, Any]:
    record = plan.record
    value = grants.describe(plan) if record.kind == Kind.HOLD else record.value
    return {
        "id": record.id,
        "number": record.number,
        "kind": record.kind,
        "identity": sealing.seal(record.identity),
        "name": record.name,
        "task": record.task,
        "value": sealing.seal(value) if record.kind in (Kind.ONCE, *WORK) else value,
        "holds": record.holds,
        "in_hold": record.kind in (*WORK, Kind.HOLD) and bool(record.holds or snapshot.place),
        "position": plan.position,
        "turn": plan.turn,
        "branch": plan.branch,
        "trouble": plan.trouble,
        "deferred": record.deferred,
        "instant": record.kind in (Kind.ONCE, Kind.CHANGED),
        **({"due_at": plan.due.isoformat()} if isinstance(plan.due, datetime) else {"due_in": plan.due}),
    }


def _message(delivery: Delivery) -> dict[str, Any]:
    if not delivery.position:
        return {"step": delivery.step, "error": sealing.seal(delivery.error)}
    row = {"step": delivery.step, "position": delivery.position}
    return row | {"reply": sealing.seal_payload(delivery.reply)} if delivery.reply else row


def _own_message(delivery: Delivery) -> dict[str, Any]:
    row = {name: getattr(delivery, name) for name in ("kind", "step", "outcome", "error_reason", "position")}
    return row | {"payload": sealing.seal_payload(delivery.payload)}


def explain(bug: BaseException) -> str:
    text = endings.describe(bug)
    if isinstance(bug, Stall):
        return text.removeprefix(f"{type(bug).__name__}: ")
    hint = FOREIGN_AWAIT if "event loop" in text else "Deploy a fix, and the process will go on."
    return f"{text.rstrip('.')}. {hint}"
