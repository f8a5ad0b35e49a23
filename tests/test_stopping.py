"""Timeouts and cancels of running bodies."""

import random
import time

import pytest
from django.db import connection

from orchestrator import Canceled, Failed, InvalidState
from orchestrator.models import Attempt, Task
from tests.app import tasks
from tests.app.models import Entry
from tests.app.tasks import add, job
from tests.support import journal
from tests.support.waiting import eventually, reaches, somebody_waits_for_a_lock

pytestmark = pytest.mark.usefixtures("running")


def timed_out(handle, option):
    with pytest.raises(Failed, match=f"its {option} of") as caught:
        handle.result(60)
    return (caught.value.reason, caught.value.type) == ("timeout", "TimedOut")


@pytest.mark.parametrize("declared", [job, tasks.async_job])
def test_a_canceled_body_is_asked_first_and_cleans_up_before_the_next_starts(declared):
    handle = declared.using(exclusive="A", retries=5).enqueue("a", latch=True)
    behind = job.using(exclusive="A").enqueue("b")
    journal.seen("a")
    handle.cancel()
    with pytest.raises(Canceled):
        handle.result(60)
    behind.result(60)
    assert journal.story() == ["a start", "a end", "b start", "b end"]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_body_that_swallows_everything_is_dead_before_its_resources_pass_on(how):
    handle = tasks.spawner.using(exclusive="A", timeout=2 if how == "timeout" else None).enqueue("a", stubborn=True)
    behind = tasks.successor.using(exclusive="A").enqueue("a")
    journal.seen("a")
    if how == "cancel":
        handle.cancel()
        assert handle.state in ("stopping", "canceled")
    assert behind.result(60) == []
    assert journal.entries("a", "swallowed")
    assert (handle.state, handle.attempts) == ("canceled" if how == "cancel" else "failed", 1)


def test_a_hook_that_hangs_after_an_atomic_commit_is_still_watched():
    handle = tasks.hooked.using(timeout=1).enqueue("a")
    eventually(lambda: not journal.is_alive(journal.seen("a")["pid"]))
    assert handle.state == "completed"


def test_a_body_that_holds_the_gil_still_times_out():
    assert timed_out(tasks.hog.using(timeout=0.2).enqueue("a", "gil", 600), "timeout")


def test_a_timeout_is_per_attempt_and_spends_a_retry():
    handle = job.using(timeout=0.2, retries=1, backoff=0).enqueue("a", latch=True)
    assert timed_out(handle, "timeout") and handle.attempts == 2
    assert "wait_at_latch" in Attempt.objects.filter(task=handle.id).first().traceback


def test_a_stop_cancels_the_bodys_query():
    def sleeping():
        with connection.cursor() as cursor:
            cursor.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
            return cursor.rowcount

    handle = tasks.slow_query.enqueue("a")
    eventually(sleeping)
    handle.cancel()
    reaches(handle, "canceled")
    assert not sleeping()


def test_heartbeats_keep_a_body_alive_and_silence_ends_it():
    handle = tasks.reporter.using(heartbeat_timeout=1.5).enqueue("a", beats=3)
    assert timed_out(handle, "heartbeat_timeout")
    assert journal.entries("a", "silent") and handle.progress.done == 1


@pytest.mark.parametrize(
    "enqueue",
    [
        lambda options: job.using(**options).enqueue("a", latch=True),
        lambda options: tasks.poller.using(**options).enqueue("a"),
        lambda options: tasks.poller.using(**options).enqueue("a", after=600),
        lambda options: job.using(**options, backoff=600, keep_place=False).enqueue("a", failures=1),
    ],
    ids=["running", "polling", "between polls", "between retries"],
)
def test_the_total_timeout_ends_a_task_wherever_it_is(enqueue):
    assert timed_out(enqueue({"total_timeout": 0.5, "retries": 9, "exclusive": "A"}), "total_timeout")
    assert add.using(exclusive="A").enqueue(1).result(60) == 2


def test_a_timeout_does_not_count_the_wait_or_hit_the_next_body():
    quick = job.using(exclusive="A", timeout=2, total_timeout=2)
    handles = [quick.enqueue("before"), job.using(exclusive="A").enqueue("slow", seconds=2.5), quick.enqueue("after")]
    assert [handle.result(60) for handle in handles] == ["before", "slow", "after"]


def test_a_task_that_finished_in_time_is_not_failed_while_its_write_waits(elsewhere):
    handle = job.using(timeout=2).enqueue("a", latch=True)
    started = journal.seen("a")["at"]
    with elsewhere.transaction():
        elsewhere.do(Task.objects.select_for_update().get, id=handle.id)
        journal.open_latch("a")
        eventually(lambda: time.monotonic() > started + 2 + 1 + 0.5)  # the timeout, then the grace
    assert (handle.result(60), handle.attempts) == ("a", 1)


def test_a_cancel_that_commits_just_before_the_finish_wins_and_undoes_atomic_writes(elsewhere):
    handle = tasks.writer.enqueue("undone", latch=True)
    journal.seen("undone")
    with elsewhere.transaction():
        elsewhere.do(handle.cancel)
        journal.open_latch("undone")
        eventually(somebody_waits_for_a_lock)
    reaches(handle, "canceled")
    assert not Entry.objects.filter(text="undone")


def test_cancel_timeout_and_completion_race_to_one_final_state(running):
    rng, accepted, handles = random.Random(3), set(), []
    for n in range(40):
        handle = job.using(timeout=0.05, exclusive="A").enqueue(str(n), seconds=rng.uniform(0.02, 0.12))
        eventually(lambda handle=handle: handle.attempts)
        time.sleep(rng.uniform(0, 0.12))
        try:
            handle.cancel()
            accepted.add(handle)
        except InvalidState:
            pass
        handles.append(handle)
    eventually(lambda: not running.leftovers())
    for handle in handles:
        assert (handle.state == "canceled") == (handle in accepted)
        assert Task.objects.get(id=handle.id).version == 2 + (handle in accepted)
        assert Attempt.objects.get(task=handle.id).outcome


@pytest.mark.parametrize("declared", [job, tasks.async_job])
def test_a_body_that_stops_when_asked_keeps_its_process(declared):
    handle = declared.using(exclusive="A").enqueue("a", latch=True)
    pid = journal.seen("a")["pid"]
    handle.cancel()
    reaches(handle, "canceled")
    assert journal.is_alive(pid)
