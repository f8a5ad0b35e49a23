"""A call whose "unfinished" key belongs to a run that is stopping."""

import pytest
from django.db import transaction

import orchestrator
from orchestrator import InvalidState
from orchestrator.models import Schedule, Task
from orchestrator.operations import schedules
from orchestrator.operations.record import By
from orchestrator.scheduler import debounced_calls
from tests.app.tasks import add
from tests.support.by_hand import end, start, take_lease, ticket_of
from tests.support.scripted import code, do, ran, scripted, slow
from tests.support.waiting import eventually, somebody_waits_for_a_lock

KEY = {"key": "k", "key_scope": "unfinished"}
keyed = scripted.using(**KEY)


async def tidy(p, tag):
    await p.run(do, f"begin {tag}")
    try:
        await p.signal("go")
    finally:
        await p.run(slow(10), f"clean {tag}")


@pytest.fixture
def old(engine):
    code["main"] = tidy
    handle = keyed.using(total_timeout=100).enqueue("main", "old")
    engine.drain()
    return handle


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_new_run_begins_when_the_old_one_has_cleaned_up(engine, old, cli, how):
    old.cancel() if how == "cancel" else engine.advance(100)
    new = keyed.enqueue("main", "new")
    engine.advance(9)
    assert not new.is_repeat
    assert new.waiting_for == "key"
    assert cli("why", new.id, "--json")["causes"][0]["chain"][1]["id"] == old.id
    assert keyed.enqueue("main", "repeat") == new
    engine.advance(1)
    assert ran == ["begin old", "clean old", "begin new"]


def test_after_several_cancels_the_last_call_still_follows_the_first_run(engine, old):
    old.cancel()
    for tag in "ab":
        (between := keyed.enqueue("main", tag)).cancel()
    with pytest.raises(InvalidState, match="has not stopped yet"):
        between.retry()
    last = keyed.enqueue("main", "last")
    engine.advance(10)
    last.cancel()
    keyed.enqueue("main", "after")
    engine.advance(10)
    assert ran == ["begin old", "clean old", "begin last", "clean last", "begin after"]


def test_a_stalled_clean_up_is_named_and_terminating_it_lets_the_new_run_begin(engine, old, cli):
    old.cancel()
    engine.drain()
    code["main"], code["other"] = lambda p, _: p.run(do, "changed"), tidy
    new = keyed.enqueue("other", "new")
    engine.advance(60)
    assert cli("why", new.id, "--json")["causes"][0]["kind"] == "stalled"
    old.terminate()
    engine.drain()
    assert ran[-1] == "begin new"


def test_a_run_that_has_given_up_its_key_cannot_be_revived_beside_the_new_one(engine, old):
    old.cancel()
    new = keyed.enqueue("main", "new")
    with pytest.raises(InvalidState, match=new.id):
        old.reset("do")


def test_a_follower_keeps_its_delay_and_its_expiry(engine, old):
    old.cancel()
    expiring = keyed.using(expires=5).enqueue("main", "expiring")
    engine.advance(5)
    assert expiring.state == "failed"
    delayed = keyed.using(run_after=20).enqueue("main", "delayed")
    engine.advance(19)
    assert delayed.waiting_for == "timer"
    engine.advance(1)
    assert ran[-1] == "begin delayed"


def test_a_stored_key_stays_with_the_stopping_run(engine):
    code["main"] = tidy
    first = scripted.using(key="k").enqueue("main", "old")
    engine.drain()
    first.cancel()
    assert scripted.using(key="k").enqueue("main", "new") == first


def test_a_step_gets_a_run_of_its_own(engine, old):
    old.cancel()
    code["parent"], code["child"] = lambda p: p.run(keyed, "child"), lambda p: p.run(do, "child")
    parent = scripted.enqueue("parent")
    engine.advance(10)
    assert parent.result() == "child"
    assert ran == ["begin old", "clean old", "child"]


@orchestrator.task(**KEY)
def nightly() -> None: ...


@pytest.mark.parametrize("how", ["cancel", "fail", "complete"])
def test_a_task_follows_a_body_that_is_stopping(empty, how):
    old = nightly.enqueue()
    job = start(ticket_of(old), take_lease())
    getattr(old, how)()
    new = nightly.enqueue()
    debounced_calls.sweep()
    assert new.waiting_for == "key"
    end(job)
    debounced_calls.sweep()
    assert new.waiting_for == "worker"


def test_a_schedule_starts_a_run_that_follows(empty):
    old = nightly.enqueue()
    start(ticket_of(old), take_lease())
    old.cancel()
    orchestrator.schedule("nightly", nightly, every="1d")
    schedules.trigger("nightly", By())
    assert orchestrator.get(Schedule.objects.get().last_run).waiting_for == "key"


def test_two_callers_at_once_get_one_new_run(empty, elsewhere):
    call = add.using(**KEY)
    old = call.enqueue(1)
    start(ticket_of(old), take_lease())
    old.cancel()
    with transaction.atomic():
        first = call.enqueue(2)
        second = elsewhere.begin(call.enqueue, 3)
        eventually(somebody_waits_for_a_lock)
    assert second.result(60) == first
    assert Task.objects.count() == 2
