"""An outage of ours costs a remote task neither its result nor an attempt."""

import signal
import sys
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.db.models import F
from django.test import Client

from orchestrator.engine.recovery import recover
from orchestrator.models import Attempt, Context
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from orchestrator.scheduler import remote_timeouts
from orchestrator.worker import feed
from orchestrator.worker.hosts import remote as remote_worker
from tests.app import remote
from tests.support import journal
from tests.support.api import Caller, serve
from tests.support.cluster import ROOT, Role
from tests.support.refusals import refused
from tests.support.waiting import eventually, reaches

POLL = "/conductor/api/tasks/poll/batch/far.ping?timeout=30000"


@pytest.fixture
def worker(empty):
    return Client(headers={"Authorization": f"Bearer {api_keys.create('tests', ['work'], ['*'], By())[1]}"})


@pytest.fixture
def sweep():
    return remote_timeouts.RemoteTimeouts(lambda endings: len(recover(endings))).sweep


def let_pass(seconds):
    Attempt.objects.update(started_at=F("started_at") - timedelta(seconds=seconds))


def fail(*_):
    raise OperationalError("server closed the connection unexpectedly")


def test_a_stock_client_that_meets_a_503_delivers_its_result(cluster):
    cluster.scheduler()
    web = serve(cluster)
    with Caller(web.url) as key:
        login = {"SERVER_URL": f"{web.url}/conductor/api", "AUTH_KEY": str(key.key.id), "AUTH_SECRET": key.secret}
    environment = cluster.environment(**{f"CONDUCTOR_{name}": value for name, value in login.items()})
    command = [sys.executable, "-m", "tests.conductor.worker"]
    client = Role("client", command, cluster.folder / "client.log", signal.SIGKILL, env=environment, cwd=ROOT)
    cluster.roles.append(client)
    handle = remote.in_python.using(retries=0).enqueue("a!")
    journal.seen("a!")

    def report_in_vain():
        journal.open_latch("a!")
        client.wait_until(lambda: "Failed to update task (attempt 1/4)" in client.output())

    cluster.restart_postgresql(meanwhile=report_in_vain)
    assert "503" in client.output()
    assert handle.result(60) == "a!"


def test_a_short_heartbeat_timeout_has_room_for_a_repeat_after_a_proxys_503(worker, sweep):
    handle = remote.ping.using(heartbeat_timeout=4).enqueue()
    worker.get(POLL)
    let_pass(10), sweep()
    assert handle.state == "running"
    let_pass(5), sweep()
    assert handle.state == "failed"


@pytest.mark.parametrize("option", ["timeout", "heartbeat_timeout"])
def test_a_refused_report_gives_a_reprieve_that_ends(worker, sweep, monkeypatch, option):
    handle = remote.ping.using(**{option: 20}).enqueue()
    report = {"taskId": worker.get(POLL).json()[0]["taskId"], "status": "COMPLETED"}
    monkeypatch.setattr(api_keys, "with_token", fail)
    assert worker.post("/conductor/api/tasks", report, "application/json").status_code == 503
    let_pass(30), sweep()
    assert handle.state == "running"
    monkeypatch.setattr(remote_timeouts, "LONGEST_REPRIEVE", 0)
    sweep()
    assert handle.state == "failed"


@pytest.mark.parametrize("fault", ["the answer is lost", "the reply cannot be made", "the worker hangs up"])
def test_a_start_that_no_worker_hears_of_is_taken_back(worker, monkeypatch, fault):
    handle, usual = remote.ping.enqueue(), feed.exchange

    def exchange(endings, picks, request, **options):
        answer = usual(endings, picks, request, **options)
        return fail() if picks else answer

    with monkeypatch.context() as patch:
        if fault == "the answer is lost":
            patch.setattr(feed, "exchange", exchange)
        elif fault == "the reply cannot be made":
            patch.setattr(remote_worker, "with_kept_outputs", fail)
        else:
            patch.setattr("orchestrator.http.serving.is_connected", lambda _: not Attempt.objects.exists())
        assert handle.id not in worker.get(POLL).text
    reaches(handle, "waiting")
    assert handle.attempts == 0
    assert eventually(lambda: worker.get(POLL).json())[0]["pollCount"] == 1


def test_an_output_that_cannot_be_read_holds_up_no_other_task(worker):
    damaged, whole = remote.ping.enqueue(), remote.ping.enqueue()
    for each in worker.get(f"{POLL}&count=2").json():
        report = {"taskId": each["taskId"], "status": "IN_PROGRESS", "outputData": {"job": 1}}
        worker.post("/conductor/api/tasks", report, "application/json")
    Context.objects.filter(id=damaged.id).update(data="~e:1:0123abcd:AA==")
    assert [each["workflowInstanceId"] for each in worker.get(f"{POLL}&count=2").json()] == [whole.id]
    reaches(damaged, "waiting")


def test_an_attempt_that_cannot_be_ended_hides_no_other(worker, sweep, monkeypatch):
    monkeypatch.setattr(remote_timeouts, "BATCH", 1)
    stuck, other = remote.ping.enqueue(), remote.ping.enqueue()
    worker.get(f"{POLL}&count=2"), let_pass(1000)
    with refused("task", f"OLD.id = '{stuck.id}'"):
        sweep(), sweep()
    assert other.state == "failed"
