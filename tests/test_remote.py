"""Remote tasks, with the protocol spoken by hand."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from orchestrator import Failed, Permanent, task
from orchestrator.engine import enqueue
from orchestrator.models import Attempt, Heartbeat, Task, Worker
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from tests.app import remote, tasks
from tests.app.remote import Size
from tests.support.api import Caller, serve
from tests.support.waiting import eventually, reaches


@pytest.fixture(scope="module")
def web(shared_cluster):
    return serve(shared_cluster)


@pytest.fixture
def worker(running, web):
    with Caller(web.url) as worker:
        yield worker
    for each in Task.objects.filter(finished_at=None):
        pytest.fail(f"{each} is left {each.state}")


def outcomes(handle):
    return list(Attempt.objects.filter(task=handle.id).order_by("number").values_list("outcome", flat=True))


def test_order_defaults_and_the_fence(worker):
    first, local = remote.resize.enqueue("a", Size(width=2)), tasks.add.using(exclusive="image:a").enqueue(1)
    second, free = remote.resize.enqueue("a"), remote.resize.enqueue("b")
    one, other = worker.poll("far.scale", timeout=0, count=5) or worker.poll("far.scale", count=5)
    fence = Task.objects.get(id=first.id).fence
    assert one["inputData"] == {"image": "a", "size": {"width": 2, "height": 0}, "quality": 80, "fence": fence}
    assert (other["workflowInstanceId"], local.state) == (free.id, "waiting")
    for _ in range(2):
        assert worker.report(one, outputData={"width": 1}).text == one["taskId"]
    (last,) = worker.poll("far.resize", count=5)
    assert (local.state, last["inputData"]["fence"] > fence) == ("completed", True)
    worker.report(last), worker.report(other), worker.report(one, "FAILED")
    assert (first.result(), second.result(), outcomes(first)) == (Size(width=1), Size(), ["completed"])


@pytest.mark.parametrize(
    ("declared", "output", "result"),
    [
        (remote.count, {"result": 3}, 3),
        (remote.count, {"result": "three"}, Failed),
        (remote.count, {}, Failed),
        (remote.ping, {}, None),
        (remote.ping, {"result": None}, None),
        (remote.anything, {"result": 3}, {"result": 3}),
        (remote.totals, {"result": 3}, {"result": 3}),
        (remote.totals, {"result": {"a": 1}}, {"a": 1}),
        (remote.totals, {}, {}),
        (remote.resize, {"result": {"width": 4}}, Size(width=4)),
    ],
)
def test_a_result_is_unwrapped_where_the_annotation_asks(worker, declared, output, result):
    handle = declared.using(retries=3).enqueue(*["a"] * (declared is remote.resize))
    worker.report(*worker.poll(declared.name), outputData=output).raise_for_status()
    if result is Failed:
        assert handle.state == "failed" and "The result of far.count is wrong" in handle.error
    else:
        assert handle.result() == result


def test_failures_polls_and_logs(worker, cli):
    handle = remote.count.using(retries=5, backoff=0).enqueue()
    worker.report(*worker.poll("far.count"), "FAILED", reasonForIncompletion={"code": "\0"})
    worker.report(*worker.poll("far.count"), "IN_PROGRESS", callbackAfterSeconds=0.05)
    (last,) = worker.poll("far.count")
    assert (last["retryCount"], last["pollCount"]) == (1, 3)
    worker.beat(last, logs=[{"log": "first"}])
    assert cli("show", handle.id, "--json")["logs"] == {"3": "first"}
    worker.report(last, "FAILED_WITH_TERMINAL_ERROR", reasonForIncompletion="no disk", logs=["second"])
    assert (handle.error, outcomes(handle)) == ("RemoteError: no disk", ["error", "poll", "error"])
    assert (cli("show", handle.id, "--json")["logs"], Heartbeat.objects.count()) == ({"3": "first\nsecond"}, 0)


@pytest.mark.parametrize("option", ["timeout", "heartbeat_timeout"])
def test_a_lost_poll_times_out_and_its_late_result_is_not_applied(worker, option):
    handle = remote.count.using(retries=1, backoff=0, exclusive="R", **{option: 0.3}).enqueue()
    (lost,) = worker.poll("far.count")
    eventually(lambda: outcomes(handle) == ["timeout"])
    handle.change(**{option: 600})
    (again,) = worker.poll("far.count")
    assert worker.beat(lost).headers["X-Orchestrator-Stop"] == "true"
    assert (worker.report(lost, outputData={"result": 1}).status_code, handle.state) == (200, "running")
    worker.report(again, outputData={"result": 2})
    assert handle.result() == 2


@pytest.mark.parametrize("end", ["report", "silence", "total_timeout"])
def test_a_stopped_task_keeps_its_resources_until_its_end_is_known(worker, cli, end):
    handle, behind = remote.ping.using(exclusive="R").enqueue(), tasks.add.using(exclusive="R").enqueue(1)
    (running,) = worker.poll("far.ping")
    assert "X-Orchestrator-Stop" not in worker.beat(running).headers
    with pytest.raises(ValueError, match="needs `timeout`"):
        handle.change(heartbeat_timeout=None)
    handle.change(total_timeout=0.001) if end == "total_timeout" else handle.cancel()
    reaches(handle, "stopping")
    assert worker.beat(running).headers["X-Orchestrator-Stop"] == "true"
    assert "until its remote worker reports" in cli("why", behind.id) and behind.state == "waiting"
    handle.change(heartbeat_timeout=0.001) if end == "silence" else worker.report(running)
    assert (behind.result(60), handle.state) == (2, "failed" if end == "total_timeout" else "canceled")


def test_a_worker_that_has_hung_up_gets_nothing(worker, web):
    with socket.create_connection(("127.0.0.1", web.port)) as line:
        path = "/conductor/api/tasks/poll/batch/far.count?workerid=gone&timeout=60000"
        line.sendall(
            f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {worker.secret}\r\n\r\n".encode()
        )
        eventually(Worker.objects.filter(name="gone").exists)
    handle = remote.count.enqueue()
    worker.report(*worker.poll("far.count"), outputData={"result": 1})
    assert handle.attempts == 1


def test_a_key_reports_only_on_remote_tasks_within_its_names(worker, web):
    handle, local = remote.count.enqueue(), tasks.job.enqueue("local", latch=True)
    (running,) = worker.poll("far.count")
    reaches(local, "running")
    with Caller(web.url, names="far.ping") as other:
        assert other.report(running).status_code == 404
        assert other.get("/conductor/api/tasks/poll/far.count").status_code == 403
    assert worker.report({"taskId": f"{local.id}.{Task.objects.get(id=local.id).fence}"}).status_code == 404
    assert worker.poll(local.name, timeout=0) == []
    worker.report(running, outputData={"result": 1}), local.cancel()
    reaches(local, "canceled")
    assert handle.result() == 1


def test_why_and_health_know_who_polls(worker, cli):
    handle = remote.count.using(queue="gpu").enqueue()
    assert worker.poll("far.count", timeout=0) == worker.poll("far.cuont", timeout=0) == []
    assert "no remote worker has polled for far.count in the queue gpu" in cli("why", handle.id)
    health = eventually(lambda: (text := cli("health", status=1)) and text)
    assert "FAIL  remote far.count: ready in the queue gpu: 1, workers: 0" in health
    assert "far.cuont: ready in the queue default: 0, workers: 1 (far away) This code declares no" in health
    (running,) = worker.poll("far.count", domain="gpu")
    assert "far.count in gpu, remotely" in cli("status")
    worker.report(running, outputData={"result": 1})


def test_a_task_that_was_stored_as_local_never_runs_its_declaration(worker, monkeypatch):
    usual = enqueue._shared_columns
    with monkeypatch.context() as patch, transaction.atomic():
        patch.setattr(enqueue, "_shared_columns", lambda *given: usual(*given) | {"runs_on": None})
        handle = remote.ping.enqueue()
    with pytest.raises(Failed, match="is remote"):
        handle.result(60)
    handle.retry()
    worker.report(*worker.poll("far.ping"))
    assert handle.state == "completed"


def test_a_declaration_is_checked():
    for options, words in (({}, "needs `timeout`"), ({"timeout": 1, "atomic": True}, "cannot go with")):
        with pytest.raises(ValueError, match=words):
            task(remote=True, **options)(lambda: None)
    with pytest.raises(TypeError, match="`fence`"):
        task(remote=True, timeout=1)(lambda fence: None)
    with pytest.raises(Permanent, match="is remote"):
        remote.count()


def test_a_key_that_is_revoked_during_its_poll_gets_nothing(worker, web):
    with Caller(web.url, name="revoked") as revoked, ThreadPoolExecutor() as pool:
        poll = pool.submit(revoked.poll, "far.count", workerid="revoked")
        eventually(Worker.objects.filter(name="revoked").exists)
        api_keys.revoke("revoked", By())
        handle = remote.count.enqueue()
        assert poll.result() == []
    worker.report(*worker.poll("far.count"), outputData={"result": 1})
    assert handle.attempts == 1


def test_a_result_that_is_too_deep_to_read_fails_its_task(worker):
    handle = remote.anything.enqueue()
    (running,) = worker.poll("far.anything")
    body = f'{{"taskId": "{running["taskId"]}", "status": "COMPLETED", "outputData": {"[" * 200}'
    assert worker.post("/conductor/api/tasks", content=body).status_code == 413
    assert "nested deeper" in handle.error


def test_a_head_of_a_poll_starts_nothing(worker):
    handle = remote.ping.enqueue()
    assert worker.head("/conductor/api/tasks/poll/batch/far.ping?count=5").status_code == 200
    assert worker.head("/conductor/api/tasks/poll/far.ping").status_code == 204
    assert handle.attempts == 0
    worker.report(*worker.poll("far.ping"))


@pytest.mark.parametrize("status", ["COMPLETED", "FAILED_WITH_TERMINAL_ERROR", "SCHEDULED", None])
def test_a_report_that_extends_the_lease_is_a_heartbeat_whatever_its_status(worker, status):
    handle = remote.count.enqueue()
    (running,) = worker.poll("far.count")
    worker.report(running, status, extendLease=True, outputData={"result": 1}).raise_for_status()
    assert Heartbeat.objects.filter(attempt=running["inputData"]["fence"]).exists()
    worker.report(running, outputData={"result": 2})
    assert handle.result() == 2


def test_the_output_so_far_comes_back_with_the_next_poll(worker):
    handle = remote.count.enqueue()
    (first,) = worker.poll("far.count")
    worker.report(first, "IN_PROGRESS", outputData={"job": "a\0"})
    (second,) = worker.poll("far.count")
    assert (first["outputData"], second["outputData"]) == ({}, {"job": "a\0"})
    worker.report(first, "IN_PROGRESS", outputData={"job": "late"}), worker.beat(second, outputData={"job": "beat"})
    assert worker.read(handle.id).json()["context"] == {"outputData": {"job": "a\0"}}
    worker.report(second, "IN_PROGRESS")
    (third,) = worker.poll("far.count")
    assert third["outputData"] == {}
    worker.report(third, "IN_PROGRESS", outputData={"job": "x" * 3_000_000})
    assert "2 MB" in handle.error


@pytest.mark.parametrize("heartbeat_timeout", [15, 30, 60, 600])
def test_a_client_is_told_to_beat_in_time_to_repeat_a_report(worker, heartbeat_timeout):
    remote.ping.using(heartbeat_timeout=heartbeat_timeout).enqueue()
    (running,) = worker.poll("far.ping")
    worker.report(running)
    assert 0.8 * running["responseTimeoutSeconds"] + 1 + 10 < heartbeat_timeout


def test_a_poll_is_bounded_in_bytes_and_the_rest_comes_next(worker):
    handles = remote.anything.enqueue_many([{"text": "x" * 1_900_000}] * 11)
    first, rest = worker.poll("far.anything", count=500), []
    while len(first + rest) < len(handles):
        rest += worker.poll("far.anything", count=500)
    for each in first + rest:
        worker.report(each)
    assert len(first) <= 9
    assert [each["workflowInstanceId"] for each in first + rest] == [each.id for each in handles]
