"""What bodies get, return and raise, on real workers."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import pytest

import orchestrator
from orchestrator import Failed
from orchestrator.models import Attempt, Task
from tests.app import tasks
from tests.app.models import Entry
from tests.app.tasks import Color, Order, add, job
from tests.support import journal
from tests.support.waiting import eventually, reaches

pytestmark = pytest.mark.usefixtures("running")


def failure_of(handle):
    with pytest.raises(Failed) as caught:
        handle.result(60)
    return caught.value


def entries(text):
    return Entry.objects.filter(text=text).count()


def test_typed_values_arrive_and_come_back():
    order = Order(uuid4(), datetime(2030, 1, 1, tzinfo=UTC), Decimal("1.10"), Color.RED)
    assert tasks.describe.enqueue(order).result(60) == (order, ["UUID", "datetime", "Decimal", "Color"])


def test_plain_json_comes_back_exactly():
    value = {"z": 1e16, "a": "\0\ud800é'%s", "m": [10**30, None]}
    assert repr(tasks.echo.enqueue(value).result(60)) == repr(value)


def test_an_async_body_runs_and_can_use_the_orm_and_its_context():
    handle = tasks.async_job.enqueue("async")
    assert (handle.result(60), entries("async")) == (1, 1)
    assert orchestrator.get(handle.context["next"]).result(60) == 2


def test_a_task_stored_under_a_former_name_runs(monkeypatch):
    monkeypatch.setattr(tasks.renamed.definition, "name", "former")
    handle = tasks.renamed.enqueue()
    assert (handle.result(60), handle.name) == ("found", "former")


def test_inside_a_body_the_current_celery_app_is_not_ours():
    assert tasks.host_app_name.enqueue().result(60) == "default"


def test_retries_run_out_and_each_attempt_is_recorded():
    handle = job.using(retries=2, backoff=0.05).enqueue("a", failures=9)
    error = failure_of(handle)
    assert (error.id, error.type, error.reason, str(error)) == (handle.id, "ValueError", "error", handle.error)
    assert (handle.error, handle.attempts) == ("ValueError: attempt 3 of a", 3)
    assert all("in job" in each.traceback for each in Attempt.objects.filter(task=handle.id))
    first, second, third = (each["at"] for each in journal.entries("a", "start"))
    assert second - first >= 0.05 and third - second >= 0.1


@pytest.mark.parametrize(("keep_place", "state"), [(True, "waiting"), (False, "scheduled")])
def test_a_task_between_attempts_says_so_and_can_be_canceled(keep_place, state):
    handle = job.using(exclusive="A", retries=1, backoff=600, keep_place=keep_place).enqueue("a", failures=1)
    eventually(lambda: handle.waiting_for == "retry")
    assert (handle.state, handle.error) == (state, None)
    behind = add.using(exclusive="A").enqueue(1)
    handle.cancel()
    assert behind.result(60) == 2


@pytest.mark.parametrize(
    ("how", "message", "attempts"),
    [
        ("permanent", "Permanent: never again", 1),
        ("nan", "holds nan", 1),
        ("object", "type object, which is not plain JSON", 1),
        ("huge", "limit of 2 MB", 1),
        ("bad poll", "delay of PollAgain", 1),
        ("exit", "SystemExit: 3", 2),
        ("unstorable error", "nul \\x00 surrogate \\ud800", 2),
        ("unprintable error", "Unprintable", 2),
        ("open transaction", "left a transaction open", 2),
        ("wait for another", "cannot wait inside a task's body", 2),
    ],
)
def test_a_body_that_misbehaves_fails_and_frees_its_resources(how, message, attempts):
    handle = tasks.misbehave.using(exclusive="A", retries=1, backoff=0).enqueue(how)
    assert add.using(exclusive="A").enqueue(1).result(60) == 2
    assert message in str(failure_of(handle))
    assert handle.attempts == attempts and len(handle.error) < 5000


@pytest.mark.parametrize(("how", "result"), [("odd text", "\0\ud800"), ("broken connection", None), ("fork", "parent")])
def test_an_odd_body_still_completes_once(how, result):
    handle = tasks.misbehave.enqueue(how)
    assert (handle.result(60), handle.attempts) == (result, 1)


def test_progress_shows_while_the_body_runs_and_leaves_the_version_alone():
    handle = tasks.reporter.enqueue("a")
    assert eventually(lambda: handle.progress) == (1, 2, "half \\x00way")
    assert Task.objects.get(id=handle.id).version == 1
    journal.open_latch("a")
    handle.result(60)
    assert handle.progress == (2, 2, "done")


def test_the_context_is_a_checkpoint_for_the_next_attempt():
    handle = tasks.checkpointed.enqueue("a")
    assert (handle.result(60), handle.context.get()) == ([1, 2], {"seen": [1, 2]})


def test_polling_keeps_the_resources_and_spends_no_retry():
    handle = tasks.poller.using(exclusive="A").enqueue("poll")
    behind = job.using(exclusive="A").enqueue("behind")
    journal.seen("poll", times=5)
    eventually(lambda: handle.waiting_for == "poll")
    assert [each.id for each in behind.blocked_by] == [handle.id]
    journal.open_latch("poll")
    assert behind.result(60) and handle.result(60) >= 5
    assert journal.starts()[-2:] == ["poll", "behind"]
    assert Attempt.objects.filter(task=handle.id).count() == 2


def test_polling_tasks_use_no_slot():
    pollers = tasks.poller.enqueue_many([{"tag": "poll", "after": 600}] * 20)
    journal.seen("poll", times=20)
    assert add.enqueue(1).result(60) == 2
    for handle in pollers:
        handle.cancel()


def test_an_atomic_body_commits_with_its_completion_only():
    handle = tasks.writer.using(retries=2, backoff=0).enqueue("once", latch=True, failures=2)
    journal.seen("once")
    assert entries("once") == 0
    journal.open_latch("once")
    assert handle.result(60) == Entry.objects.get(text="once").id


def test_an_atomic_body_whose_commit_fails_has_failed():
    handle = tasks.writer.using(exclusive="A").enqueue("dangling", dangling=True)
    assert (failure_of(handle).type, entries("dangling")) == ("IntegrityError", 0)
    assert add.using(exclusive="A").enqueue(1).result(60) == 2


def test_an_atomic_async_body_is_rolled_back_too():
    handle = tasks.async_job.using(atomic=True).enqueue("async atomic", latch=True)
    journal.seen("async atomic")
    handle.cancel()
    journal.open_latch("async atomic")
    reaches(handle, "canceled")
    assert entries("async atomic") == 0


def test_what_a_body_leaves_running_is_killed_before_its_resources_pass_on():
    journal.open_latch("a")
    tasks.spawner.using(exclusive="A").enqueue("a")
    assert tasks.successor.using(exclusive="A").enqueue("a").result(60) == [journal.seen("a")["pid"]]
