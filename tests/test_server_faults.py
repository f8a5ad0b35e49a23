"""Redis and PostgreSQL going away, with real workers."""

import signal
import subprocess
import sys

import pytest
from django.db import connection

from locking.client import MOST_UNREAD
from orchestrator.models import Attempt, Task, Ticket
from orchestrator.redis_link import link
from tests.app import tasks
from tests.app.models import Entry
from tests.app.tasks import add, job
from tests.support import journal
from tests.support.waiting import eventually, somebody_waits_for_a_lock


def synced():
    return not Ticket.objects.filter(synced=False).exists()


def flushed(cluster, meanwhile):
    cluster.redis.flushall()
    meanwhile()


def restarted(cluster, meanwhile):
    with cluster.redis_killed():
        meanwhile()


def frozen(cluster, meanwhile):
    with cluster.redis_frozen():
        meanwhile()


@pytest.mark.parametrize(
    ("fault", "snapshot"),
    [(flushed, False), (restarted, False), (restarted, True), (frozen, False)],
    ids=["flushed", "restarted empty", "restored from a snapshot", "frozen"],
)
def test_order_and_exclusion_hold_whatever_befalls_redis(cluster, fault, snapshot):
    cluster.scheduler()
    cluster.scheduler()
    workers = [cluster.worker(wait=False), cluster.worker()]
    locked = job.using(exclusive="A")
    locked.enqueue("0", latch=True)
    locked.enqueue("1", latch=True)
    journal.seen("0")
    eventually(synced)
    if snapshot:
        cluster.redis.save()
    journal.open_latch("0")
    locked.enqueue_many({"tag": str(n)} for n in range(2, 20))
    other = job.using(exclusive="B").enqueue("other", latch=True)
    journal.seen("1"), journal.seen("other"), eventually(synced)

    later = []

    def meanwhile():
        later.extend(locked.enqueue(str(n)) for n in range(20, 30))
        later.append(job.using(exclusive="B").enqueue("behind other"))
        journal.open_latch("other")
        assert other.result(60) == "other"

    fault(cluster, meanwhile)
    assert later[-1].result(60) and add.enqueue(1).result(60) == 2
    journal.open_latch("1")
    later[-2].result(60)
    tags = [str(n) for n in range(30)]
    assert journal.story(*tags) == [f"{tag} {event}" for tag in tags for event in ("start", "end")]
    eventually(lambda: not cluster.leftovers())
    assert [worker.process.poll() for worker in workers] == [None, None]


@pytest.mark.parametrize("away", ["redis_killed", "redis_frozen"])
def test_a_run_of_enqueues_waits_for_an_absent_redis_once(cluster, monkeypatch, caplog, away):
    calls, enter = [], link().gate.enter
    monkeypatch.setattr(link().gate, "enter", lambda *tickets, **how: calls.append(1) or enter(*tickets, **how))
    with getattr(cluster, away)():
        handles = [add.enqueue(n) for n in range(50)]
    tried = len(calls)
    assert tried <= 1 + MOST_UNREAD, "a few may be sent without waiting"
    assert (caplog.text.count("Redis is away"), Task.objects.count()) == (1, len(handles))
    eventually(lambda: add.enqueue(1) and len(calls) > tried)


def test_a_caller_that_dies_right_after_its_commit_has_its_task_run_in_its_place(cluster):
    script = """
import os, django
django.setup()
from django.db import transaction
from tests.app.tasks import job
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), 9))
    job.using(exclusive="A").enqueue("orphan")
    job.enqueue("lone orphan")
"""
    assert subprocess.run([sys.executable, "-c", script], env=cluster.environment(), check=False).returncode == -9
    cluster.worker()
    job.using(exclusive="A").enqueue("later").result(60)
    assert journal.starts() == ["orphan", "later"]  # by PostgreSQL's check alone
    cluster.scheduler()
    journal.seen("lone orphan")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["stopped", "crashed"])
def test_postgresql_restarts_while_idle_and_during_bodies(cluster, how):
    cluster.scheduler()
    cluster.worker()
    assert add.enqueue(1).result(60) == 2
    cluster.restart_postgresql(how)
    assert add.using(run_after=0.1).enqueue(2).result(60) == 3

    plain, atomic = job.enqueue("plain", latch=True), tasks.writer.enqueue("atomic", latch=True)
    journal.seen("plain"), journal.seen("atomic")

    def end_both_bodies():
        journal.open_latch("plain", "atomic")
        journal.seen("plain", "end")

    cluster.restart_postgresql(how, meanwhile=end_both_bodies)
    assert (plain.result(60), plain.attempts) == ("plain", 1)
    assert (atomic.result(60), atomic.attempts) == (Entry.objects.get().id, 2)
    eventually(lambda: not cluster.leftovers())


@pytest.mark.parametrize("declared", [job, tasks.writer], ids=["plain", "atomic"])
def test_postgresql_restarts_during_a_finish(cluster, elsewhere, declared):
    cluster.scheduler()
    cluster.worker()
    handle = declared.using(exclusive="A").enqueue("a", latch=True)
    behind = add.using(exclusive="A").enqueue(1)
    journal.seen("a")
    elsewhere.do(
        lambda: connection.cursor().execute(
            "BEGIN; SELECT FROM orchestrator_task WHERE id = %s FOR UPDATE", [handle.id]
        )
    )
    journal.open_latch("a")
    eventually(somebody_waits_for_a_lock)
    cluster.restart_postgresql(signal.SIGQUIT)
    assert behind.result(60) == 2
    assert Attempt.objects.filter(task=handle.id, outcome="completed").count() == 1
    assert (handle.attempts, Entry.objects.count()) == ((1, 0) if declared is job else (2, 1))


def test_a_database_outage_longer_than_the_lease_restarts_running_bodies(cluster):
    cluster.scheduler()
    cluster.worker(ORCHESTRATOR_LEASE="3")
    handle = job.enqueue("a", latch=True)
    first = journal.seen("a")
    cluster.restart_postgresql(meanwhile=lambda: eventually(lambda: not journal.is_alive(first["pid"])))
    journal.open_latch("a")
    assert (handle.result(60), handle.attempts) == ("a", 2)
