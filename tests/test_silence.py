"""A proxy before PostgreSQL that leaves old connections open and mute, and accepts new ones."""

from contextlib import closing

import dj_database_url
import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.urls import resolve

from orchestrator import Unavailable
from orchestrator.store import database
from tests.app import shared, tasks
from tests.app.models import Entry
from tests.support import journal
from tests.support.proxy import DatabaseProxy


@pytest.fixture
def proxy(cluster, configure):
    configure(LEASE=2)
    with closing(DatabaseProxy(cluster.stack.postgresql)) as proxy:
        yield proxy


@pytest.fixture
def through_the_proxy(proxy, monkeypatch):
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "HOST", dj_database_url.parse(proxy.url)["HOST"])
    yield
    connection.close()
    monkeypatch.undo()


def test_roles_go_back_to_work_and_lose_no_lease(cluster, proxy):
    cluster.options["LEASE"] = 12
    cluster.scheduler(DATABASE_URL=proxy.url), cluster.worker(slots=3, DATABASE_URL=proxy.url)
    journal.open_latch("all")
    shared.uses_the_database.enqueue("before").result(60)  # which leaves connections in the shared process's pool
    running = tasks.job.using(exclusive="A").enqueue("running", latch=True)
    in_a_transaction = tasks.row_locker.enqueue("locker", Entry.objects.get().id)
    journal.seen("running"), journal.seen("locker")

    proxy.mute()
    journal.open_latch("running", "locker")
    later = tasks.add.using(exclusive="A", run_after=0.1).enqueue(1)
    assert later.result(60) == 2
    assert running.attempts == 1
    assert shared.uses_the_database.enqueue("after").result(60) == ["after"]
    in_a_transaction.result(60)
    assert Entry.objects.filter(text="attempt 2").exists()
    assert "The lease ran out" not in cluster.logs()


def test_a_caller_gets_an_error_and_then_a_new_connection(proxy, through_the_proxy):
    tasks.add.enqueue(1)
    proxy.mute()
    with pytest.raises(Unavailable):
        tasks.add.enqueue(1)
    handle = tasks.add.enqueue(1)
    proxy.mute()
    assert handle.state == "waiting"


def test_a_slow_statement_is_left_alone(proxy, through_the_proxy):
    with database.explained(), connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_sleep(2.5)")
        assert cursor.fetchall() == [(1,)]


def test_the_metrics_and_the_console_answer_503(proxy, through_the_proxy, configure, client, rf):
    configure(METRICS_TOKEN="t")
    tasks.add.enqueue(1), proxy.mute()
    assert client.get("/metrics", headers={"Authorization": "Bearer t"}).status_code == 503
    request = rf.get("/admin/orchestrator/overview/")
    request.user = User(is_staff=True, is_superuser=True)
    tasks.add.enqueue(1), proxy.mute()
    assert resolve(request.path).func(request).status_code == 503
