"""Each sweeper alone, with the test in the worker's place."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import Error, OperationalError, transaction
from django.utils import timezone

import locking
from orchestrator import database, sql
from orchestrator.claims import line, repair
from orchestrator.execution import endings, transitions
from orchestrator.execution.start import start
from orchestrator.models import Outcome, SyncState, Task, Ticket, Worker
from orchestrator.redis_link import link
from orchestrator.sweepers import expired_leases, lost_doorbells, overdue_picks, sync
from orchestrator.sweepers.audit import Audit
from tests.app.tasks import add
from tests.support.waiting import eventually, somebody_waits_for_a_lock

pytestmark = pytest.mark.usefixtures("empty")
locked = add.using(exclusive="A")


@pytest.fixture
def lease():
    return Worker.objects.create(name="w", queues=[], slots=1, expires_at=timezone.now() + timedelta(hours=1)).id


def drain(sweep):
    while sweep():
        pass


def ticket_of(handle):
    return Task.objects.get(id=handle.id).ticket


def picked():
    pick = line.pick("default")
    return pick and pick.number


def make_picks_overdue():
    key = f"{link().prefix}gate:picked"
    link().client.zadd(key, dict.fromkeys(link().client.zrange(key, 0, -1), 0))


def end(task, outcome=Outcome.COMPLETED):
    return transitions.end_attempt(task, task.fence, endings.Ending(outcome, "1", poll_after=3600))


def test_a_rebuild_enters_everything_in_batches(monkeypatch):
    monkeypatch.setattr(sync, "BATCH", 7)
    add.enqueue_many([{"a": 1}] * 30)
    drain(sync.sweep)
    link().client.flushall()
    assert sync.sweep() and link().gate.backlog()["default"].ready == 7
    drain(sync.sweep)
    assert link().gate.backlog()["default"].ready == 30


def test_a_rebuild_puts_a_holder_in_front_of_an_earlier_ticket(lease, elsewhere, monkeypatch):
    monkeypatch.setattr(sync, "BATCH", 1)
    with elsewhere.transaction():
        late = elsewhere.do(locked.enqueue, 1)
        locked.enqueue(1)
        holder = start(picked(), lease).task
    drain(sync.sweep)
    link().client.flushall()
    sync.sweep()
    assert start(picked(), lease) is None  # offered by the half-built gate, and refused
    assert picked() is None
    transitions.publish(end(holder))
    assert picked() == ticket_of(late)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_loss_in_the_middle_of_a_sync_is_noticed(monkeypatch, moment):
    add.enqueue(1)
    drain(sync.sweep)
    add.enqueue(2)

    def lossy(numbers):
        if moment == "before":
            link().client.flushall()
        repair.reconcile(numbers)
        if moment == "after":
            link().client.flushall()
        return set()

    with monkeypatch.context() as patch:
        patch.setattr(sync, "reconcile", lossy)
        sync.sweep()
    drain(sync.sweep)
    assert link().gate.backlog()["default"].ready == 2


def test_a_sync_that_dies_before_its_commit_is_repeated(monkeypatch):
    drain(sync.sweep)
    add.enqueue(1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SyncState, "write", lambda *args, **kwargs: 1 / 0)
        sync.sweep()
    assert not Ticket.objects.get().synced
    drain(sync.sweep)
    assert Ticket.objects.get().synced and link().gate.backlog()["default"].ready == 1


def test_a_ticket_that_ends_while_it_is_being_entered_does_not_stay(monkeypatch):
    handle, read = locked.enqueue(1), repair.read_tickets
    number = ticket_of(handle)
    monkeypatch.setattr(repair, "read_tickets", lambda numbers: (read(numbers), handle.cancel())[0])
    repair.reconcile([number])
    assert link().gate.scan(0, 10)[1] == []


def test_the_audit_drops_a_stale_waiter_that_no_worker_would_pick():
    link().gate.enter([locking.Ticket(10**12, 1, line.claims_for({"A": True}), "unserved")])
    locked.enqueue(1).cancel()
    handle = locked.enqueue(1)
    assert picked() is None
    Audit().sweep()
    assert picked() == ticket_of(handle)


def test_the_audit_notices_evicted_keys_and_starts_a_rebuild():
    add.enqueue_many([{"a": 1}] * 250)
    drain(sync.sweep)
    link().client.delete(f"{link().prefix}gate:ready:default")
    audit = Audit()
    drain(audit.sweep)
    audit.sweep()
    drain(sync.sweep)
    assert link().gate.backlog()["default"].ready == 250


def test_overdue_picks_are_returned_released_or_left_as_postgresql_says(lease):
    never_started, _, _, _ = add.enqueue_many([{"a": 1}] * 4)
    picked()
    running, finished, polling = (start(picked(), lease).task for _ in range(3))
    end(finished), end(polling, Outcome.POLL)  # and their workers died before they told the gate
    make_picks_overdue()
    overdue_picks.sweep()
    assert (picked(), picked()) == (ticket_of(never_started), None)
    assert set(link().gate.scan(0, 10)[1]) == {ticket_of(never_started), running.ticket, polling.ticket}


def test_a_second_pick_of_a_running_or_resting_task_starts_nothing_and_frees_nothing(lease):
    locked.enqueue_many([{"a": 1}] * 2)
    number = picked()
    task = start(number, lease).task
    for _ in ("running", "resting"):
        line.put_back(number, holding=False)
        assert start(picked(), lease) is None
        assert picked() is None
        end(task, Outcome.POLL) if task.fence else None
    assert Task.objects.get(id=task.id).attempts == 1


def test_an_expired_worker_starts_nothing_and_its_attempts_are_recovered(lease):
    running, waiting = add.enqueue_many([{"a": 1}] * 2)
    start(picked(), lease)
    expired_leases.sweep()
    assert running.state == "running"
    Worker.objects.update(expires_at=timezone.now())
    assert start(picked(), lease) is None
    expired_leases.sweep()
    expired_leases.sweep()
    assert (running.state, Task.objects.get(id=running.id).crashes, waiting.attempts) == ("waiting", 1, 0)
    assert picked() == ticket_of(running)


def test_a_lost_doorbell_is_rung_again_once():
    add.enqueue(1)
    link().client.delete(f"{link().bells}default")
    lost_doorbells.sweep()
    lost_doorbells.sweep()
    assert link().gate.backlog()["default"].doorbells == 1


def test_two_starts_that_race_for_the_same_resources_do_not_both_win(lease, elsewhere):
    with elsewhere.transaction():
        late = elsewhere.do(add.using(exclusive=["A", "B"]).enqueue, 1)
        other = add.using(exclusive=["B", "A"]).enqueue(1)
        block = transaction.atomic()
        block.__enter__()
        assert start(ticket_of(other), lease)
    number = ticket_of(late)
    rival = elsewhere.begin(sql.call, "take", number, number)
    eventually(somebody_waits_for_a_lock)
    block.__exit__(None, None, None)
    assert set(rival.result(60)) == {ticket_of(other)}


def test_a_resting_holder_canceled_while_redis_is_away_is_released_by_the_sync(lease, monkeypatch):
    resting, behind = locked.enqueue_many([{"a": 1}] * 2)
    transitions.publish(end(start(picked(), lease).task, Outcome.POLL))
    drain(sync.sweep)
    with monkeypatch.context() as patch:
        patch.setattr(line, "release", lambda *args, **kwargs: None)
        resting.cancel()
    assert picked() is None
    drain(sync.sweep)
    assert picked() == ticket_of(behind)


def test_a_scheduler_that_freezes_in_a_transaction_holds_no_other_up_for_long(elsewhere):
    drain(sync.sweep)
    add.enqueue(1)
    frozen = database.own_transaction()
    elsewhere.do(frozen.__enter__)
    elsewhere.do(lambda: SyncState.load().write(mark=1))

    def synced():
        with suppress(OperationalError):
            sync.sweep()
        return Ticket.objects.get().synced

    eventually(synced)
    with pytest.raises(Error):
        elsewhere.do(frozen.__exit__, None, None, None)


def test_a_ticket_moved_ahead_while_redis_is_away_is_moved_by_the_sync():
    add.using(exclusive="A", queue="other").enqueue(1)
    behind = ticket_of(add.using(exclusive="A").enqueue(1))
    sync.sweep()
    assert line.pick("default") is None
    Ticket.objects.filter(number=behind).update(place=behind - 2, synced=False)
    sync.sweep()
    assert picked() == behind
