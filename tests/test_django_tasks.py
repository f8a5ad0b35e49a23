"""The backend for `django.tasks`."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

import orchestrator
from orchestrator.backend import options
from orchestrator.definitions import django_api, registry
from orchestrator.models import Task
from tests.app import jobs
from tests.app.tasks import add
from tests.support import journal
from tests.support.waiting import eventually


def test_results_deferral_priority_and_signals(engine):
    heard = []

    def hear(signal, task_result, **_):
        heard.append(task_result.status)

    for name in ("task_enqueued", "task_started", "task_finished"):
        getattr(django_api.signals, name).connect(hear)
    result = jobs.pair.using(run_after=timezone.now() + timedelta(hours=1), priority=-3).enqueue(
        (1, 2), second={3: b"x"}
    )
    engine.advance(3000)
    result.refresh()
    assert (result.status, result.args, Task.objects.get().priority) == ("READY", [[1, 2]], -3)
    engine.advance(1000)
    fetched = jobs.pair.get_result(result.id)
    assert (fetched.return_value, fetched.attempts, fetched.task.priority) == ([[1, 2], {"3": "x"}], 1, -3)
    assert fetched.enqueued_at < fetched.started_at <= fetched.finished_at
    assert heard == ["READY", "RUNNING", "SUCCESSFUL"]


def test_what_django_refuses_and_what_does_not_exist(engine):
    with pytest.raises(TypeError, match="Unsupported type"):
        jobs.pair.enqueue(object())
    with pytest.raises(TypeError, match="needs the argument"):
        jobs.pair.enqueue()
    with pytest.raises(TypeError, match="under Django's @task"):
        options(retries=1)(jobs.pair)
    for id in ("nonsense", add.enqueue(1).id):
        with pytest.raises(django_api.exceptions.TaskResultDoesNotExist):
            jobs.pair.get_result(id)
    canceled = jobs.pair.enqueue(1)
    orchestrator.get(canceled.id).cancel()
    canceled.refresh()
    assert (canceled.status, canceled.errors[0].exception_class) == ("FAILED", orchestrator.Canceled)


def test_on_a_worker_with_resources_contexts_and_async_bodies(cluster):
    cluster.start("worker", "-c", "3")
    first, second = jobs.locked.enqueue("a"), jobs.locked.enqueue(tag="b", repo="a")
    greeted = async_to_sync(jobs.whoami.aenqueue)("hello")
    assert orchestrator.get(greeted.id).result(60) == ["hello", 1, greeted.id]
    journal.seen("a")
    assert orchestrator.get(second.id).blocked_by[0].id == first.id
    journal.open_latch("a", "b")
    eventually(lambda: second.refresh() or second.is_finished)
    assert (journal.starts(), [error.exception_class for error in second.errors]) == (
        ["a", "a", "b", "b"],
        [KeyError] * 2,
    )


def test_djangos_logger_gets_the_exception_of_a_task_that_failed(engine, caplog):
    result = jobs.broken.enqueue()
    engine.drain()
    (record,) = [each for each in caplog.records if each.name in ("django.tasks", "django_tasks") and each.exc_info]
    assert (record.levelname, str(record.exc_info[1])) == ("ERROR", "broken")
    assert result.id in record.getMessage()


def test_an_empty_list_of_queues_serves_them_all(cluster, settings):
    settings.TASKS = {"default": {**settings.TASKS["default"], "QUEUES": []}}
    cluster.start("worker", "-c", "1", TEST_EVERY_QUEUE="1")
    for queue in ("default", "never", "declared"):
        assert orchestrator.get(jobs.pair.using(queue_name=queue).enqueue([1]).id).result(60) == [[1], None]


@pytest.mark.parametrize("other", [{"BACKEND": "not.installed.Backend"}, {}], ids=["not installed", "not named"])
def test_a_broken_backend_under_another_alias_does_not_matter(engine, settings, monkeypatch, other):
    settings.TASKS = {**settings.TASKS, "other": other}
    monkeypatch.setattr(registry, "_internal", {})
    assert orchestrator.get(jobs.pair.enqueue([1]).id).result() == [[1], None]
    assert "mail" in registry.queues()
