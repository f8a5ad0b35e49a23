"""One item that is locked or refused holds up no other item of a sweep."""

from datetime import timedelta

import pytest
from django.utils import timezone

import orchestrator
from orchestrator.engine.recovery import recover
from orchestrator.models import Attempt, Operation, Process, Schedule, Step, Task, Ticket, Worker
from orchestrator.operations import actions
from orchestrator.operations.record import By
from orchestrator.processes.control.stalls import try_stalls_again
from orchestrator.processes.decide.decider import Decider
from orchestrator.scheduler import due_tasks, expired_leases, expired_work, remote_timeouts, sync, total_timeouts
from orchestrator.scheduler.retention import Retention
from orchestrator.scheduler.schedules import Schedules
from tests.app.processes import sleeper
from tests.app.tasks import add
from tests.support.by_hand import start, take_lease, ticket_of
from tests.support.refusals import refused
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("empty")


def drain(sweep):
    while sweep():
        pass


def ago(seconds=1):
    return timezone.now() - timedelta(seconds=seconds)


def states(handles):
    return [handle.state for handle in handles]


@pytest.mark.parametrize(
    ("sweep", "call", "column", "state"),
    [
        (due_tasks.sweep, add, "due_at", "waiting"),
        (expired_work.sweep, add, "expires_at", "failed"),
        (expired_work.sweep, sleeper, "expires_at", "failed"),
        (total_timeouts.sweep, add, "deadline", "failed"),
        (total_timeouts.sweep, sleeper, "deadline", "failed"),
    ],
)
def test_a_refused_row_waits_alone_and_is_tried_again(sweep, call, column, state):
    handles, model = [call.using(run_after=600).enqueue(1) for _ in range(5)], Task if call is add else Process
    model.objects.update(**{column: ago()})
    with refused(model._meta.model_name, f"OLD.id = '{handles[1].id}'"):
        drain(sweep)
    assert states(handles) == [state, "scheduled", state, state, state]
    eventually(lambda: not sweep() and handles[1].state == state)


def test_due_tasks_keep_their_order_around_a_refused_one():
    handles = add.using(run_after=600).enqueue_many([{"a": 1}] * 600)
    Task.objects.update(due_at=ago())
    with refused("task", f"OLD.id = '{handles[1].id}'"):
        drain(due_tasks.sweep)
    tickets = list(Task.objects.exclude(id=handles[1].id).order_by("id").values_list("ticket", flat=True))
    assert tickets == sorted(tickets)


def test_a_batch_of_due_tasks_is_bounded_in_bytes():
    add.using(run_after=600, shared=[f"{each:500}" for each in range(800)]).enqueue_many([{"a": 1}] * 5)
    Task.objects.update(due_at=ago())
    due_tasks.sweep()
    assert Ticket.objects.count() == 3


def test_retention_passes_over_a_refused_record(configure):
    configure(RETENTION=0)
    stuck, other = add.enqueue_many([{"a": 1}] * 2)
    stuck.cancel(), other.cancel()
    retention = Retention()
    with refused("operation", f"OLD.target_id = '{stuck.id}'", "DELETE"):
        drain(retention.sweep), drain(retention.sweep)
    assert [str(each.target_id) for each in Operation.objects.all()] == [stuck.id]


def test_a_refused_ticket_does_not_stop_a_rebuild_of_the_gate(monkeypatch):
    monkeypatch.setattr(sync, "BATCH", 2)
    handles = add.enqueue_many([{"a": 1}] * 7)
    numbers = [ticket_of(each) for each in handles[:2]]
    with refused("ticket", f"OLD.number <= {numbers[1]}"):
        drain(sync.Sync().sweep)
    assert sorted(Ticket.objects.filter(synced=False).values_list("number", flat=True)) == numbers


def lose_attempts(count):
    lease, handles = take_lease(), add.enqueue_many([{"a": 1}] * count)
    for handle in handles:
        start(ticket_of(handle), lease)
    Worker.objects.update(expired=True)
    return handles


def test_a_whole_page_of_locked_attempts_hides_no_other(elsewhere, monkeypatch):
    monkeypatch.setattr(expired_leases, "BATCH", 2)
    handles = lose_attempts(5)
    with elsewhere.transaction():
        elsewhere.do(list, Task.objects.filter(id__in=[each.id for each in handles[:3]]).select_for_update())
        drain(expired_leases.ExpiredLeases(recover).sweep)
        assert states(handles) == ["running"] * 3 + ["waiting"] * 2


def test_a_whole_page_of_locked_remote_attempts_hides_no_other(elsewhere, monkeypatch):
    monkeypatch.setattr(remote_timeouts, "BATCH", 2)
    handles = lose_attempts(3)
    (
        Worker.objects.update(remote_for=add.name),
        Task.objects.update(timeout=0.001),
        Attempt.objects.update(started_at=ago()),
    )
    with elsewhere.transaction():
        elsewhere.do(list, Task.objects.filter(id__in=[each.id for each in handles[:2]]).select_for_update())
        drain(remote_timeouts.RemoteTimeouts(lambda endings: len(recover(endings))).sweep)
        assert states(handles) == ["running", "running", "failed"]


@pytest.mark.parametrize(("action", "options"), [("pause", {}), ("move-timer", {"timer": "nap", "after_start": 5})])
def test_an_operation_on_many_goes_on_around_a_refused_target(action, options):
    ids = [sleeper.enqueue(600)._id for _ in range(3)]
    for id in ids:
        Decider().decide_once(id)
    Step.objects.update(name="nap")
    with refused("process", f"OLD.id = '{ids[1]}'"):
        effects = actions.apply_if_matching(action, Process, ids, By(), options, {})
    assert [each.applied for each in effects] == [True, False, True]
    assert "refused by a trigger" in effects[1].note


def test_a_refused_ending_of_a_lost_attempt_waits_alone():
    handles = lose_attempts(3)
    with refused("attempt", f"OLD.task_id = '{handles[0].id}'"):
        drain(expired_leases.ExpiredLeases(recover).sweep)
    assert states(handles) == ["running", "waiting", "waiting"]


def test_a_locked_lease_holds_up_no_other(elsewhere):
    lose_attempts(1)
    idle = take_lease()
    Worker.objects.update(expired=True)
    with elsewhere.transaction():
        elsewhere.do(list, Worker.objects.filter(id=idle).select_for_update())
        drain(expired_leases.ExpiredLeases(recover).sweep)
        assert [each.id for each in Worker.objects.all()] == [idle]
    assert not Attempt.objects.filter(ended_at=None).exists()


def test_stalled_processes_are_tried_again_around_a_locked_and_a_refused_one(elsewhere):
    handles = [sleeper.enqueue(600) for _ in range(3)]
    for handle in handles:
        Decider().decide_once(handle._id)
    Process.objects.update(state="stalled")
    with refused("process", f"OLD.id = '{handles[0].id}'"), elsewhere.transaction():
        elsewhere.do(list, Process.objects.filter(id=handles[1].id).select_for_update())
        try_stalls_again()
    assert states(handles) == ["stalled", "stalled", "running"]


@orchestrator.task(key="{name}")
def report(name: str) -> None: ...


def make_due(*names):
    for name in names:
        orchestrator.schedule(name, report, every="1d", input={"name": name})
    Schedule.objects.update(next_at=ago(), due_at=ago())


def ticked():
    return sorted(Schedule.objects.exclude(last_run=None).values_list("name", flat=True))


def test_an_open_transaction_with_a_scheduled_key_makes_only_that_schedule_wait(elsewhere):
    make_due("a", "b", "c")
    schedules = Schedules()
    with elsewhere.transaction():
        elsewhere.do(report.enqueue, "b")
        drain(schedules.sweep)
        assert ticked() == ["a", "c"]
        assert Schedule.objects.get(name="b").error is None
    eventually(lambda: not schedules.sweep() and ticked() == ["a", "b", "c"])
    assert Task.objects.count() == 3


def test_a_schedule_whose_run_is_refused_shows_that_and_keeps_its_tick():
    make_due("a", "b", "c")
    schedules = Schedules()
    with refused("task", "NEW.key = 'b'", "INSERT"):
        drain(schedules.sweep)
    assert ticked() == ["a", "c"]
    assert "refused by a trigger" in Schedule.objects.get(name="b").error
    eventually(lambda: not schedules.sweep() and ticked() == ["a", "b", "c"])
    assert Schedule.objects.get(name="b").error is None


def test_a_scheduler_starts_while_a_schedule_from_the_settings_is_locked(configure, elsewhere):
    configure(SCHEDULES={name: {"task": report.name, "every": "1d", "input": {"name": name}} for name in "ab"})
    Schedules().sweep()
    Schedule.objects.update(next_at=ago(), due_at=ago())
    schedules = Schedules()
    with elsewhere.transaction():
        elsewhere.do(list, Schedule.objects.filter(name="a").select_for_update())
        drain(schedules.sweep)
        assert ticked() == ["b"]
    drain(schedules.sweep)
    assert ticked() == ["a", "b"]
