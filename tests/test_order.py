"""Exclusion and order, end to end on two real workers."""

import random
from itertools import combinations

import pytest
from django.db import transaction

from orchestrator.models import Task
from tests.app.tasks import job
from tests.support import journal
from tests.support.waiting import eventually, reaches

pytestmark = pytest.mark.usefixtures("running")


def finish(*handles):
    return [handle.result(60) for handle in handles]


def in_turn(*tags):
    return [f"{tag} {event}" for tag in tags for event in ("start", "end")]


def test_random_tasks_never_overlap_or_overtake(running):
    rng = random.Random(2)
    claims = [{name: rng.random() < 0.4 for name in rng.sample("ABCDEFGH", rng.randint(0, 3))} for _ in range(400)]
    handles = [
        job.using(
            exclusive=[name for name in each if each[name]], shared=list(each), priority=rng.randint(-5, 5)
        ).enqueue(str(number), seconds=rng.random() / 200)
        for number, each in enumerate(claims)
    ]
    finish(*handles)
    line = {text: position for position, text in enumerate(journal.story())}
    assert len(line) == len(journal.story()) == 800
    for earlier, later in combinations(range(400), 2):
        if any(claims[earlier][name] or claims[later][name] for name in claims[earlier].keys() & claims[later].keys()):
            assert line[f"{earlier} end"] < line[f"{later} start"]
    assert len({each["pid"] for each in journal.entries()}) > 3, "one worker did it all"
    eventually(lambda: not running.leftovers())


def test_a_finalizer_waits_for_a_sibling_that_waits_elsewhere():
    holder = job.using(exclusive="A").enqueue("holder", latch=True)
    queue = job.using(exclusive="A").enqueue_many({"tag": f"ahead{n}"} for n in range(20))
    sibling = job.using(exclusive="A", shared="R").enqueue("sibling")
    finalizer = job.using(exclusive="R", priority=100).enqueue("finalizer")
    journal.seen("holder")
    finish(job.enqueue("unrelated"))
    assert [(each.id, each.resource) for each in finalizer.blocked_by] == [(sibling.id, "R")]
    assert [each.id for each in sibling.blocked_by] == [holder.id, queue[-1].id]
    journal.open_latch("holder")
    finish(finalizer)
    assert journal.story("holder", "sibling", "finalizer") == in_turn("holder", "sibling", "finalizer")


def test_a_writer_among_a_stream_of_readers_gets_its_turn():
    reader = job.using(shared="R")
    reader.enqueue_many({"tag": f"before{n}", "latch": True} for n in range(3))
    for n in range(3):
        journal.seen(f"before{n}")  # all at once
    job.using(exclusive="R").enqueue("writer")
    after = []
    for n in range(3):
        after += reader.enqueue_many([{"tag": "after"}] * 5)
        finish(job.enqueue("unrelated"))
        assert not journal.entries("writer") + journal.entries("after")
        journal.open_latch(f"before{n}")
    finish(*after)
    assert journal.story("before2", "writer", "after")[:5] == [*in_turn("before2", "writer"), "after start"]


def test_a_rolled_back_savepoint_leaves_no_gap():
    with transaction.atomic():
        job.using(exclusive="A").enqueue("first")
        with transaction.atomic():
            job.using(exclusive="A").enqueue("undone")
            transaction.set_rollback(True)
        last = job.using(exclusive="A").enqueue("last")
    finish(last)
    assert journal.story() == in_turn("first", "last")


def test_a_late_commit_displaces_nothing_that_started_and_passes_what_has_not(elsewhere):
    with elsewhere.transaction():
        elsewhere.do(job.using(exclusive="A").enqueue, "late")
        job.using(exclusive="A").enqueue("started", latch=True)
        last = job.using(exclusive="A").enqueue("waiting")
        journal.seen("started")
    finish(job.enqueue("unrelated"))
    journal.open_latch("started")
    finish(last)
    assert journal.story("late", "started", "waiting") == in_turn("started", "late", "waiting")


def test_a_late_commit_waits_for_a_holder_between_attempts(elsewhere):
    with elsewhere.transaction():
        late = elsewhere.do(job.using(exclusive="A").enqueue, "late")
        job.using(exclusive="A", retries=2, backoff=0.05).enqueue("holder", latch=True, failures=2)
        journal.seen("holder")
    journal.open_latch("holder")
    finish(late)
    assert journal.starts() == ["holder"] * 3 + ["late"]


@pytest.mark.parametrize(("keep_place", "order"), [(True, ["a", "a", "b"]), (False, ["a", "b", "a"])])
def test_a_retry_keeps_its_place_or_goes_to_the_back(keep_place, order):
    with transaction.atomic():
        first = job.using(exclusive="A", retries=1, backoff=0.05, keep_place=keep_place).enqueue("a", failures=1)
        second = job.using(exclusive="A").enqueue("b")
    finish(first, second)
    assert journal.starts() == order


def test_canceling_a_waiter_lets_those_behind_it_go():
    first = job.using(shared="R").enqueue("first", latch=True)
    writer = job.using(exclusive="R").enqueue("writer")
    second = job.using(shared="R").enqueue("second")
    journal.seen("first")
    writer.cancel()
    finish(second)
    journal.open_latch("first")
    finish(first)
    assert journal.starts() == ["first", "second"]


def test_a_delayed_task_holds_nobody_up_and_never_starts_early():
    delayed = job.using(exclusive="A", run_after=3600).enqueue("next hour")
    soon = job.using(exclusive="A", run_after=0.3).enqueue("soon")
    reaches(soon, "completed")
    row = Task.objects.get(id=soon.id)
    assert (row.started_at - row.created_at).total_seconds() >= 0.29
    delayed.cancel()


def test_the_fence_grows_with_each_holder():
    finish(*job.using(exclusive="A", retries=1, backoff=0).enqueue_many([{"tag": "a", "failures": 1}] * 5))
    fences = [each["fence"] for each in journal.entries(event="start")]
    assert len(fences) == 10 and fences == sorted(set(fences))
