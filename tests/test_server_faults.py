"""Redis and PostgreSQL going away, with real workers."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection

from locking.client import MOST_UNREAD
from orchestrator import Unavailable
from orchestrator.diagnosis.health import check_health
from orchestrator.models import Attempt, Task, Ticket, Worker
from orchestrator.models.base import Now
from orchestrator.store.redis_link import link
from tests.app import processes, tasks
from tests.app.models import Entry
from tests.app.tasks import add, job
from tests.support import journal, server_faults
from tests.support.proxy import DatabaseProxy
from tests.support.waiting import eventually, reaches, somebody_waits_for_a_lock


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


@pytest.mark.parametrize("kind", ["first", "heir", "step"])
def test_a_start_whose_answer_is_lost_runs_and_spends_nothing(cluster, kind):
    proxy, once = DatabaseProxy(cluster.stack.postgresql), job.using(crash_retries=0, exclusive="A")
    cluster.worker(slots=1, DATABASE_URL=proxy.url, TEST_ENDLESS_TURN="1")
    if kind == "step":
        cluster.scheduler()
    if kind == "heir":
        once.enqueue_many([{"tag": "before", "latch": True}, {"tag": "a"}])
        journal.seen("before")
    was_lost = proxy.lose_answer(b'"default", null' if kind != "step" else b'["Infinity", [[[')
    handle = processes.chain.enqueue(5) if kind == "step" else once.enqueue("a" if kind == "first" else "b")
    journal.open_latch("before")
    handle.result(60)
    assert was_lost.is_set()
    assert set(Task.objects.values_list("state", "attempts", "crashes")) == {("completed", 1, 0)}
    assert set(Attempt.objects.values_list("outcome", flat=True)) == {"completed"}
    assert len(journal.starts()) == len(set(journal.starts()))
    eventually(lambda: not cluster.leftovers())
    proxy.close()


@pytest.mark.parametrize("declared", [job, tasks.writer], ids=["plain", "atomic"])
def test_a_finish_whose_answer_is_lost_has_the_aftermath_of_any_other(cluster, declared):
    proxy = DatabaseProxy(cluster.stack.postgresql)
    cluster.worker(slots=1, DATABASE_URL=proxy.url, TEST_ENDS_NOTED="1")
    handle, behind = declared.using(exclusive="A").enqueue("a", latch=True), add.using(exclusive="A").enqueue(1)
    journal.seen("a")
    was_lost = proxy.lose_answer(b'"left"' if declared is job else b"C\0\0\0\x0bCOMMIT")
    journal.open_latch("a")
    assert (behind.result(60), was_lost.is_set(), handle.state, handle.attempts) == (2, True, "completed", 1)
    assert journal.story(handle.id) == [f"{handle.id} completed"]
    proxy.close()


@contextmanager
def failing_writes(stack):
    trigger = """
        CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER fault BEFORE UPDATE ON orchestrator_attempt FOR EACH ROW EXECUTE FUNCTION fault()
    """
    server_faults.administer(stack, trigger)
    try:
        yield
    finally:
        server_faults.administer(stack, "DROP FUNCTION fault CASCADE")


def read_only(stack):
    return server_faults.server_setting(stack, "default_transaction_read_only", "on")


@pytest.mark.parametrize("fault", [read_only, failing_writes])
def test_no_error_of_the_engines_write_loses_an_outcome(cluster, fault):
    cluster.scheduler()
    worker = cluster.worker(slots=3)
    plain, failing = (job.using(crash_retries=0).enqueue(tag, latch=True, failures=tag == "f") for tag in "pf")
    atomic = tasks.writer.using(crash_retries=0).enqueue("w", latch=True)
    journal.seen("p"), journal.seen("f"), journal.seen("w")
    with fault(cluster.stack):
        journal.open_latch("p", "f", "w")
        eventually(lambda: worker.output().count("cannot record") >= 2)
    assert (plain.result(60), plain.attempts, atomic.result(60)) == ("p", 1, Entry.objects.get().id)
    reaches(failing, "failed")
    assert (failing.error, journal.starts().count("f")) == ("ValueError: attempt 1 of f", 1)


@pytest.mark.parametrize("seconds", [120, 86400, -120])
def test_a_jump_of_the_databases_clock_loses_no_healthy_attempt_and_hides_no_dead_one(cluster, seconds):
    with server_faults.movable_clock(cluster.stack) as move:
        cluster.options.update(LEASE=4, SWEEP_INTERVAL=0.02)
        cluster.scheduler()
        cluster.worker()
        doomed = cluster.worker(queues="doomed")
        healthy = job.using(exclusive="A", crash_retries=0, total_timeout=100).enqueue("a", latch=True)
        behind, dead = job.using(exclusive="A").enqueue("b"), job.using(queue="doomed").enqueue("d", latch=True)
        journal.seen("a"), journal.seen("d")
        move(seconds)
        doomed.kill_all()
        reaches(dead, "waiting")
        assert (healthy.state, behind.state) == ("running", "waiting")
        journal.open_latch("a")
        assert (behind.result(60), healthy.result(60), healthy.attempts) == ("b", "a", 1)


@pytest.mark.parametrize(("headroom", "count"), [(2_000_000, 8000), (-100_000, 1000)], ids=["fills up", "stays full"])
def test_a_backlog_drains_through_a_full_redis_and_health_names_it(cluster, headroom, count):
    cluster.scheduler()
    cluster.worker()
    job.using(exclusive="A").enqueue("holder", latch=True)
    journal.seen("holder")
    with server_faults.redis_capped(cluster.redis, headroom):
        handles = add.using(exclusive="A").enqueue_many([{"a": 1}] * count)
        eventually(lambda: [check.name for check in check_health() if not check.ok] == ["redis"])
        assert (add.enqueue(1).result(60), processes.chain.enqueue(3).result(60) is not None) == (2, True)
        journal.open_latch("holder")
        # A deadline for each stretch, which a stall misses and a slow machine does not.
        for handle in handles[499::500]:
            handle.result(60)
    assert not Task.objects.exclude(state="completed").exists()
    eventually(lambda: not cluster.leftovers() and all(check.ok for check in check_health()))


@pytest.mark.parametrize("isolation", ["serializable", "repeatable read"])
def test_the_engines_conflicts_are_charged_to_no_task(cluster, isolation):
    with server_faults.server_setting(cluster.stack, "default_transaction_isolation", isolation):
        cluster.scheduler()
        cluster.worker(slots=4)
        changed = tasks.writer.using(crash_retries=0).enqueue("changed", latch=True)
        journal.seen("changed")
        changed.change(timeout=600)  # after its snapshot
        journal.open_latch("changed")
        atomic = add.using(atomic=True, crash_retries=0)
        handles = [atomic.using(shared=f"r{n % 3}", limit={"L": 3}).enqueue(n) for n in range(150)]
        assert [handle.result(60) for handle in handles] == list(range(1, 151))
        for handle in tasks.uses_the_engine.enqueue_many({"key": str(n)} for n in range(60)):
            handle.result(60)
        assert changed.result(60) == Entry.objects.get().id
    assert set(Task.objects.values_list("failures", "crashes")) == {(0, 0)}


def test_results_outlast_a_read_only_spell_that_is_longer_than_the_lease(cluster):
    cluster.options.update(LEASE=3, SWEEP_INTERVAL=0.02)
    cluster.scheduler()
    cluster.worker(slots=4)
    handles = job.using(crash_retries=0).enqueue_many([{"tag": "a", "latch": True}] * 4)
    journal.seen("a", times=4)
    with read_only(cluster.stack):
        journal.open_latch("a")
        eventually(lambda: Worker.objects.filter(expires_at__gt=Now() - timedelta(seconds=0.5)).count() == 0)
    assert [(handle.result(60), handle.attempts) for handle in handles] == [("a", 1)] * 4


def test_the_projects_timeouts_do_not_strike_an_atomic_bodys_finish(cluster, elsewhere):
    with server_faults.server_setting(cluster.stack, "lock_timeout", "1ms"):
        cluster.worker()
        handle = tasks.writer.enqueue("a", latch=True)
        journal.seen("a")
        with elsewhere.transaction():
            elsewhere.do(handle.change, timeout=600)
            journal.open_latch("a")
            long_waits = "SELECT count(*) FROM pg_locks WHERE waitstart < now() - interval '50 ms'"
            eventually(lambda: server_faults.administer(cluster.stack, long_waits))
        assert (handle.result(60), handle.attempts) == (Entry.objects.get().id, 1)


def test_health_and_enqueue_name_a_read_only_database(cluster):
    with read_only(cluster.stack):
        connection.close()
        assert [(check.name, "read-only" in check.detail) for check in check_health() if not check.ok] == [
            ("postgresql", True)
        ]
        with pytest.raises(Unavailable, match="read-only"):
            add.enqueue(1)
