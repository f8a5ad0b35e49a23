"""Workers that die, freeze, are cut off or are told to go."""

import os
import signal
import time
import uuid

import pytest

import orchestrator
from orchestrator import Failed, InvalidState
from orchestrator.engine import endings
from orchestrator.engine.exchange import exchange
from orchestrator.models import Attempt, Holding, Outcome, SyncState, Task, Ticket, Worker
from orchestrator.runner.stored_current import StoredContext
from tests.app import tasks
from tests.app.models import Entry
from tests.app.tasks import add, job
from tests.support import journal
from tests.support.cluster import frozen, signal_each
from tests.support.proxy import DatabaseProxy
from tests.support.waiting import eventually, reaches

SHORT_LEASE = {"ORCHESTRATOR_LEASE": "3"}


def outcomes(handle):
    return list(Attempt.objects.filter(task=handle.id).order_by("number").values_list("outcome", flat=True))


def processes_of(start):
    return [start["pid"], *start["subprocesses"]]


def test_a_killed_child_is_noticed_without_a_scheduler_and_its_subprocesses_die(cluster):
    cluster.worker(slots=1)
    handle = tasks.spawner.using(exclusive="A").enqueue("a")
    first = journal.seen("a")
    os.kill(first["pid"], signal.SIGKILL)
    journal.seen("a", times=2)
    assert tasks.survivors(processes_of(first)) == []
    journal.open_latch("a")
    handle.result(60)
    assert outcomes(handle) == ["lost", "completed"]


def test_a_task_that_kills_its_process_starts_three_times_and_the_next_runs(cluster):
    cluster.worker(slots=1)
    cluster.scheduler()
    handle = tasks.suicide.using(exclusive="A", retries=5).enqueue("a")
    at_most_once = tasks.suicide.using(exclusive="A", crash_retries=0).enqueue("b")
    assert add.using(exclusive="A").enqueue(1).result(60) == 2
    with pytest.raises(Failed, match="Lost 3 times, with crash_retries=2: its process died") as caught:
        handle.result()
    assert (caught.value.reason, at_most_once.state, journal.starts()) == ("lost", "failed", ["a", "a", "a", "b"])


@pytest.mark.parametrize("victim", ["everything", "every python process", "main process", "supervisor"])
def test_a_killed_worker_leaves_nothing_running_and_its_task_is_recovered(cluster, victim):
    cluster.scheduler()
    worker = cluster.worker(name="same", **SHORT_LEASE)
    handle = tasks.spawner.using(exclusive="A").enqueue("a")
    behind = job.using(exclusive="A").enqueue("behind")
    first, family = journal.seen("a"), worker.family()
    victims = {
        "everything": [each for each in family if each.name() != "sh"],
        "every python process": [each for each in family if each.name() not in ("sh", "sleep")],
        "main process": family[:1],
        "supervisor": [worker.supervisor()],
    }[victim]
    with frozen(victims):  # so that none of them sees another die
        signal_each(victims, signal.SIGKILL)
    cluster.worker(name="same")
    journal.seen("a", times=2)
    assert tasks.survivors(processes_of(first)) == []
    eventually(lambda: not tasks.survivors([each.pid for each in family]))
    journal.open_latch("a")
    behind.result(60)
    assert (outcomes(handle), journal.starts()) == (["lost", "completed"], ["a", "a", "behind"])


def test_a_body_that_sleeps_spins_or_holds_the_gil_for_many_leases_runs_once(cluster):
    cluster.scheduler()
    cluster.worker(slots=4, **SHORT_LEASE)
    ways = ("sleep", "spin", "gil")
    handles = [tasks.hog.using(exclusive=how).enqueue(how, how, 10) for how in ways]
    job.using(exclusive=ways).enqueue("behind").result(60)
    assert [outcomes(handle) for handle in handles] == [["completed"]] * 3
    assert journal.story()[6:] == ["behind start", "behind end"]


def test_a_thawed_worker_frees_nothing_of_its_successors_and_works_on(cluster):
    cluster.scheduler()
    sleeper = cluster.worker(queues="default,own", **SHORT_LEASE)
    entry = Entry.objects.create(text="")
    handle = tasks.row_locker.using(exclusive="A").enqueue("a", entry.id)
    behind = job.using(exclusive="A").enqueue("behind")
    first = journal.seen("a")
    with sleeper.frozen():
        cluster.worker()
        journal.seen("a", times=2)  # so the frozen attempt's row lock is gone too
    eventually(lambda: not journal.is_alive(first["pid"]))
    assert add.using(queue="own").enqueue(1).result(60) == 2
    assert (handle.state, behind.state, Holding.objects.count()) == ("running", "waiting", 1)
    journal.open_latch("a")
    behind.result(60)
    assert (outcomes(handle), Entry.objects.get().text) == (["lost", "completed"], "attempt 2")


def test_the_writes_of_an_attempt_that_was_given_up_are_refused(cluster):
    cluster.scheduler()
    sleeper = cluster.worker(**SHORT_LEASE)
    handle = job.using(exclusive="A").enqueue("a", latch=True)
    fence = journal.seen("a")["fence"]
    its_copy = Task.objects.get(id=handle.id)
    with sleeper.frozen():
        cluster.worker()
        journal.seen("a", times=2)
        assert not exchange([endings.Ending(Outcome.COMPLETED, '"stale"').of(handle.id, fence)]).ended[0].is_new
        with pytest.raises(InvalidState, match="attempt is over"):
            StoredContext(its_copy.id, fence).apply(lambda values: values.update(stale=True))
    assert (handle.state, handle.context, Holding.objects.count()) == ("running", {}, 1)


def test_a_worker_stands_in_for_its_frozen_supervisor(cluster):
    worker = cluster.worker(**SHORT_LEASE)
    tasks.spawner.enqueue("a")
    first = journal.seen("a")
    with frozen([worker.supervisor()]):
        eventually(lambda: not tasks.survivors(processes_of(first)))


def test_a_worker_cut_off_from_postgresql_kills_its_bodies_before_they_start_elsewhere(cluster):
    proxy = DatabaseProxy(cluster.stack.postgresql)
    cluster.scheduler()
    cluster.worker(queues="default,own", DATABASE_URL=proxy.url, ORCHESTRATOR_LEASE="6")
    tasks.spawner.using(exclusive="A", crash_retries=0).enqueue("a")
    journal.seen("a")
    cluster.worker(queues="other")
    behind = tasks.successor.using(exclusive="A", queue="other").enqueue("a")
    with proxy.cut():
        assert behind.result(60) == []
    assert add.using(queue="own").enqueue(1).result(60) == 2
    proxy.close()


@pytest.mark.parametrize("to_every_process", [False, True])
def test_sigterm_drains(cluster, to_every_process):
    worker = cluster.worker(slots=1)
    running, waiting = job.enqueue("running", latch=True), job.enqueue("waiting")
    journal.seen("running")
    family = worker.family()
    signal_each(family if to_every_process else family[:1], signal.SIGTERM)
    eventually(lambda: Worker.objects.get().draining)
    journal.open_latch("running")
    assert worker.process.wait(60) == 0
    assert (outcomes(running), waiting.state, Worker.objects.count()) == (["completed"], "waiting", 0)
    eventually(lambda: not tasks.survivors([each.pid for each in family]))


@pytest.mark.parametrize("force", [[signal.SIGQUIT], [signal.SIGTERM, signal.SIGTERM]])
def test_a_forced_stop_hands_work_back_and_spends_no_retry(cluster, force):
    cluster.scheduler()
    worker = cluster.worker(slots=3)
    polite = job.using(exclusive="A").enqueue("polite", latch=True)
    stubborn = tasks.spawner.enqueue("stubborn", stubborn=True)
    at_most_once = job.using(crash_retries=0).enqueue("once", latch=True)
    behind = job.using(exclusive="A").enqueue("behind")
    eventually(lambda: len(journal.starts()) == 3)
    for number in force:
        worker.signal(number)
        eventually(lambda: not Worker.objects.filter(draining=False, name__startswith="worker"))
    assert worker.process.wait(60) == 0
    assert tasks.survivors(processes_of(journal.seen("stubborn"))) == []
    assert "forced to stop" in at_most_once.error

    journal.open_latch("polite", "stubborn")
    cluster.worker()
    for handle in (polite, stubborn):
        handle.result(60)
        row = Task.objects.get(id=handle.id)
        assert (outcomes(handle), row.failures, row.crashes) == (["handed back", "completed"], 0, 0)
    behind.result(60)
    assert journal.story("polite", "behind")[-3:] == ["polite end", "behind start", "behind end"]


def test_a_worker_leaves_a_name_that_it_does_not_know_for_one_that_does(cluster, monkeypatch):
    cluster.scheduler()
    old = cluster.worker(slots=1)
    monkeypatch.setattr(tasks.renamed.definition, "name", "brand_new")
    handle = tasks.renamed.using(exclusive="A").enqueue()
    behind = add.using(exclusive="A").enqueue(1)
    eventually(lambda: "does not know 'brand_new'" in old.output())
    assert add.enqueue(2).result(60) == 3
    assert (handle.state, handle.attempts, behind.state) == ("waiting", 0, "waiting")
    cluster.worker(TEST_NEW_DEPLOY="1")
    assert (handle.result(60), handle.attempts, behind.result(60)) == ("new", 1, 2)


def test_queues_and_priorities_choose_what_a_worker_takes(cluster):
    unserved = job.using(queue="other", priority=100).enqueue("other")
    handles = [job.using(priority=priority).enqueue(str(priority)) for priority in (-100, 0, 1, 100, 50)]
    cluster.worker(slots=1)
    handles[0].result(60)
    assert (journal.starts(), unserved.waiting_for) == (["100", "50", "1", "0", "-100"], "worker")


def test_idle_slots_fill_from_one_ring(cluster):
    cluster.worker(slots=6)
    job.enqueue_many([{"tag": "a", "latch": True}] * 6)
    assert journal.seen("a", times=6)


def test_nothing_piles_up_while_workers_are_down(cluster):
    cluster.scheduler(ORCHESTRATOR_SWEEP_INTERVAL="0.01")
    for _ in range(50):
        add.enqueue(1)
    sweeps = set()
    while len(sweeps) < 50:
        sweeps.add(SyncState.objects.values_list("synced_at", flat=True).first())
        time.sleep(0.01)
    lists = [key for key in cluster.redis.keys() if cluster.redis.type(key) == "list"]
    assert sum(map(cluster.redis.llen, lists)) == 2


def test_a_stopped_body_whose_work_goes_on_in_an_old_thread_is_killed(cluster):
    cluster.worker(slots=1, ORCHESTRATOR_STOP_GRACE="600")
    tasks.threaded.enqueue("").result(60)
    handle = tasks.threaded.using(exclusive="A").enqueue("a")
    journal.seen("a")
    handle.cancel()
    assert (tasks.successor.using(exclusive="A").enqueue("a").result(60), handle.state) == ([], "canceled")


def test_children_share_no_connection_and_atomic_bodies_work_under_a_hosts_database_options(cluster):
    cluster.scheduler(TEST_DATABASE_OPTIONS="1")
    cluster.worker(slots=3, TEST_DATABASE_OPTIONS="1")
    handles = tasks.reporting_writer.using(exclusive=lambda: uuid.uuid4().hex).enqueue_many([{"tag": "a"}] * 3)
    eventually(lambda: all(handle.progress for handle in handles) and not Ticket.objects.filter(synced=False))
    journal.open_latch("a")
    assert len({handle.result(60) for handle in handles}) == 3


def test_a_receiver_that_hangs_holds_up_no_cancel_lease_or_recovery(cluster):
    slowly = {"TEST_ENDS_NOTED": "slowly", **SHORT_LEASE}
    cluster.scheduler(**slowly)
    cluster.worker(**slowly)
    for turn in range(2):  # the first of each kind leaves its receiver hanging
        reaches(tasks.suicide.using(crash_retries=0).enqueue("dies"), "failed")
        doomed = cluster.worker(queues="doomed", **SHORT_LEASE)
        lost = job.using(queue="doomed", crash_retries=0).enqueue(f"lost {turn}", latch=True)
        journal.seen(f"lost {turn}")
        doomed.kill_all()
        reaches(lost, "failed")
    canceled = job.enqueue("canceled", latch=True)
    journal.seen("canceled")
    canceled.cancel()
    reaches(canceled, "canceled")
    assert add.using(run_after=0.1).enqueue(1).result(60) == 2
    journal.open_latch("receiver")
    assert journal.seen(None, "lost", times=4)["thread"] == "orchestrator-notifier"


def test_a_hook_that_raises_changes_nothing_of_the_aftermath(cluster):
    worker = cluster.worker(slots=1, TEST_ENDS_NOTED="1")  # and no scheduler, whose sweep would make up for it
    handle, behind = tasks.with_a_bad_hook.using(exclusive="A").enqueue(), add.using(exclusive="A").enqueue(1)
    assert (behind.result(60), orchestrator.get(handle.result(60)).result(60)) == (2, 2)
    assert journal.story(handle.id) == [f"{handle.id} completed"]
    assert "ZeroDivisionError" in worker.output()
