"""The promises of `bodies.md` and `io-bound.md`, on each executor and inline.

Each executor runs in a plain project, whose hosts are forks, and in a loaded one, whose hosts load it again. That one
has a middleware, uvloop, a log queue and OpenTelemetry's batch processor.
"""

import os
import signal
from functools import partial
from types import SimpleNamespace
from uuid import uuid4

import pytest

from orchestrator import Failed
from orchestrator.models import Attempt
from orchestrator.testing import inline
from tests.app import rooms, scenes
from tests.app.models import Entry
from tests.app.shared import ask
from tests.support import journal
from tests.support.cluster import Cluster
from tests.support.refusals import refused
from tests.support.storages import LARGE, payload_storage
from tests.support.waiting import eventually, reaches

MIDDLEWARE = "tests.app.scenes.PassThrough"
LOADED = {"TEST_LOADS": "uvloop log_queue batched_spans", "ORCHESTRATOR_MIDDLEWARE": MIDDLEWARE}


def places(executors=scenes.BODIES, projects=("plain", "loaded", "inline")):
    found = [(executor, project) for project in projects for executor in executors]
    return pytest.mark.parametrize("body", found, ids=[", ".join(each) for each in found], indirect=True)


EVERYWHERE = places()
ON_WORKERS = places(projects=("plain", "loaded"))
ON_A_LOOP = places(["child's loop", "loop"], ("plain", "loaded"))
SHARING = places(["thread", "loop"], ("plain", "loaded"))


@pytest.fixture(scope="module")
def site(stack, django_db_setup, django_db_blocker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with (
        django_db_blocker.unblock(),
        Cluster(stack, folder, STOP_GRACE=1) as cluster,
        payload_storage(cluster) as storage,
    ):
        cluster.variables["TEST_ASYNC_POOL"] = "1"
        workers = {
            "plain": cluster.worker(slots=1, queues="plain", wait=False),
            "loaded": cluster.worker(slots=1, queues="loaded", **LOADED),
        }
        yield SimpleNamespace(cluster=cluster, workers=workers, storage=storage)


class Body:
    def __init__(self, executor, project, site):
        self.executor, self.project, self.worker = executor, project, site.workers.get(project)
        self.declared = scenes.BODIES[executor].using(queue=project)

    def start(self, scene, *args, **options):
        return self.declared.using(**options).enqueue(scene.__name__, *args)

    def __call__(self, scene, *args, **options):
        return self.start(scene, *args, **options).result(60)


@pytest.fixture
def body(request, site):
    for path in (*journal.folder().glob("*.latch"), *journal.folder().glob("journal")):
        path.unlink()
    if request.param[1] == "inline":
        request.getfixturevalue("configure")(MIDDLEWARE=[MIDDLEWARE])
        request.getfixturevalue("db")
        with inline():
            yield Body(*request.param, site)
    else:
        yield Body(*request.param, site)
        print(site.cluster.logs())


def have_started(count):
    eventually(lambda: len(set(journal.starts())) >= count, f"{count} starts")


@EVERYWHERE
def test_no_state_reaches_the_next_body(body):
    clean = body(scenes.observe)
    for how in rooms.POLLUTERS:
        body(scenes.pollute, how)
        assert (how, body(scenes.observe)) == (how, clean)


@EVERYWHERE
def test_a_thread_local_is_clean_however_and_whenever_it_was_made(body):
    for behind in scenes.LOCALS:
        for scene in (scenes.swap_tenant, scenes.swap_tenant_in_place):
            assert (behind, [body(scene, behind, tenant) for tenant in "abc"]) == (behind, [None] * 3)


@EVERYWHERE
def test_what_a_thread_local_opens_for_itself_belongs_to_the_bodys_thread(body):
    assert [body(scenes.use_the_locals_database) for _ in range(3)] == [1] * 3


@SHARING
def test_bodies_that_share_a_process_share_no_cache(body):
    assert [body(scenes.mark_the_cache) for _ in range(2)] == [False] * 2


@ON_WORKERS
def test_a_thread_that_has_ended_keeps_no_descriptor(body):
    assert body(scenes.descriptors_left_by_threads) < 10


@EVERYWHERE
def test_an_odd_delay_is_an_ordinary_failure(body):
    date = "Fri, 31 Dec 99999999999999999999 23:59:59 GMT"
    for scene in ([scenes.raise_own_retry], [scenes.ask_again, "poll", date], [scenes.ask_again, "retry", date]):
        with pytest.raises(Failed) as failure:
            body(*scene)
        assert failure.value.reason == "error"


@EVERYWHERE
def test_whatever_a_body_raises_is_its_outcome(body):
    for index, kind in enumerate(scenes.EXCEPTIONS):
        with pytest.raises(Failed) as failure:
            body(scenes.throw, index)
        assert (failure.value.type, failure.value.reason) == (kind.__name__, "error")


@places(["child's loop"])
def test_whatever_an_atomic_body_raises_undoes_its_writes(body):
    for index, kind in enumerate(scenes.EXCEPTIONS):
        with pytest.raises(Failed) as failure:
            scenes.writes_and_throws.using(queue=body.project).enqueue(index).result(60)
        assert failure.value.type == kind.__name__
    assert not Entry.objects.filter(text="undone").exists()


@EVERYWHERE
def test_a_poll_takes_a_retry_after_and_a_refused_retry_names_the_option(body):
    for after in ("0", " 0 ", "Wed, 21 Oct 2015 07:28:00 GMT"):
        (handle := body.start(scenes.ask_again, "poll", after)).result(60)
        assert handle.attempts == 2
    with pytest.raises(Failed, match="`retries`"):
        body(scenes.ask_again, "retry", 30)
    body(scenes.ask_again, "retry", 0, retries=1)


@EVERYWHERE
def test_groups_of_exceptions_are_looked_into(body):
    with pytest.raises(Failed, match="Permanent"):
        body(scenes.raise_group, "permanent", retries=1, backoff=0)
    (handle := body.start(scenes.raise_group, "poll")).result(60)
    assert handle.attempts == 2


@EVERYWHERE
def test_threads_work_for_the_attempt_that_gave_them_work(body):
    for _ in range(2):
        handle = body.start(scenes.ask_threads)
        assert handle.result(60) == [handle.id] * 2


@EVERYWHERE
def test_a_thread_that_was_left_behind_never_gets_another_attempt(body):
    for how in ("thread", "thread's thread", "pool"):
        (handle := body.start(scenes.leave_thread, how, how)).result(60)
        body(scenes.pid)
        journal.open_latch(how)
        assert journal.seen(how, "refused")["task"] == handle.id


@ON_WORKERS
def test_the_connections_of_a_bodys_threads_are_closed(body):
    backends = body(scenes.query_from_threads)
    eventually(lambda: not ask("SELECT count(*) FROM pg_stat_activity WHERE pid = ANY (%s)", backends))


@EVERYWHERE
def test_a_setting_stays_with_its_body_however_it_is_spelled(body):
    for spelling in scenes.SPELLINGS:
        assert (spelling, body(scenes.visit_tenants, spelling, 3)[0]) == (spelling, [])


@places(["loop"], ["plain"])
@pytest.mark.parametrize("spelling", ["a parameter", "two parameters"])
def test_a_body_that_visits_many_tenants_carries_one_setting(body, spelling):
    assert body(scenes.visit_tenants, spelling, 300) == [[], 1]


@places(["loop"], ("plain", "loaded"))
def test_whoever_waits_for_a_connection_keeps_no_thread_that_others_need(body):
    Entry.objects.bulk_create([Entry(text="one"), Entry(text="two")])
    handles = [body.start(scenes.iterate_and_resolve, f"holder {n}") for n in range(8)]
    have_started(8)
    handles += [body.start(scenes.query_aside, f"waiter {n}") for n in range(70)]
    have_started(78)
    journal.open_latch("all")
    for handle in handles:
        handle.result(60)


@ON_WORKERS
def test_a_body_that_stops_when_asked_keeps_its_process_beside_a_librarys_thread(body):
    handle = body.start(scenes.wait_beside_a_thread, "timed", "a library's")
    host = journal.seen("timed")["pid"]
    handle.change(timeout=0.1)
    with pytest.raises(Failed, match="Timed out"):
        handle.result(60)
    body(scenes.pid)
    assert journal.is_alive(host)


@places(projects=["plain"])
def test_a_stopped_bodys_own_thread_is_named_and_dead_before_the_end(body):
    handle = body.start(scenes.wait_beside_a_thread, "stopped", "its own")
    host = journal.seen("stopped")["pid"]
    handle.cancel()
    reaches(handle, "canceled")
    assert not journal.is_alive(host)
    assert (
        f"{handle.id} was stopped, but its process must be killed unless these threads end: the-"
        in body.worker.output()
    )


@places(["thread", "loop"], ["plain"])
@pytest.mark.parametrize("end", ["cancel", "return"])
def test_a_pool_of_processes_serves_the_neighbours_of_the_body_that_made_it(body, end):
    maker = body.start(scenes.use_a_kept_pool, "maker")
    host = journal.seen("maker")["pid"]
    neighbour = body.start(scenes.use_a_kept_pool, "neighbour")
    journal.seen("neighbour")
    if end == "cancel":
        maker.cancel()
    else:
        journal.open_latch("maker")
        maker.result(60)
    journal.open_latch("neighbour")
    assert (neighbour.result(60), neighbour.attempts) == (True, 1)
    if end == "cancel":
        reaches(maker, "canceled")
        assert not scenes.is_alive("maker")
    else:
        os.kill(host, signal.SIGTERM)  # so that the next test finds no pool
    eventually(lambda: not journal.is_alive(host))


@ON_WORKERS
def test_a_stop_ends_the_bodys_statement_before_its_resource_passes_on(body):
    handle = body.start(scenes.sleep_in_postgresql, tag := uuid4().hex, exclusive="A")
    behind = body.start(scenes.count_statements, tag, exclusive="A")
    eventually(partial(scenes.count_statements, tag))
    handle.cancel()
    assert behind.result(60) == 0


@ON_WORKERS
@pytest.mark.parametrize("end", ["return", "cancel"])
def test_a_subprocess_is_dead_before_the_resource_passes_on_however_it_was_started(body, end):
    for how in ("asyncio", "posix_spawn", "a thread", "an orphan"):
        handle, behind = (
            body.start(scenes.spawn, how, how, exclusive="A"),
            body.start(scenes.is_alive, how, exclusive="A"),
        )
        assert scenes.is_alive(how)
        handle.cancel() if end == "cancel" else journal.open_latch(how)
        assert (how, behind.result(60)) == (how, False)


@SHARING
def test_a_neighbours_subprocess_lives(body):
    for how in ("asyncio", "posix_spawn", "a thread", "an orphan"):
        first = body.start(scenes.spawn, f"first {how}", how)
        journal.seen(f"first {how}")
        second = body.start(scenes.spawn, f"second {how}", how)
        journal.seen(f"second {how}")
        journal.open_latch(f"second {how}")
        second.result(60)
        assert (how, scenes.is_alive(f"first {how}")) == (how, True)
        journal.open_latch(f"first {how}")
        first.result(60)


@SHARING
def test_an_orphan_with_no_mark_outlives_a_neighbours_stop_and_dies_with_its_own_body(body):
    stopped, older = body.start(scenes.wait, "stopped"), body.start(scenes.wait, "older")
    have_started(2)
    owner = body.start(scenes.detach, "owner")
    journal.seen("owner")
    stopped.cancel()
    reaches(stopped, "canceled")
    assert scenes.is_alive("owner")
    journal.open_latch("owner")
    owner.result(60)
    assert not scenes.is_alive("owner")
    journal.open_latch("older")
    older.result(60)


@ON_WORKERS
def test_a_program_reads_nothing_and_what_a_body_prints_is_in_the_log(body):
    assert (handle := body.start(scenes.run_a_program)).result(60) == "'' False"
    assert f"printed by {handle.id}" in body.worker.output()


@ON_A_LOOP
def test_a_bodys_leftover_tasks_are_canceled_and_named_once(body):
    for times in (1, 2):
        body(scenes.drop_the_task_factory)
        body(scenes.leave_a_task, "left")
        assert len(journal.entries("left", "canceled")) == times
    (line,) = (each for each in body.worker.output().splitlines() if f"{body.declared.name} left" in each)
    assert "pool-upkeep" in line and "child_started" in line


@ON_A_LOOP
def test_a_pool_that_an_async_receiver_has_opened_reconnects(body):
    assert len({body(scenes.use_the_pool) for _ in range(3)}) == 3


@places(projects=["loaded"])
def test_what_loading_the_project_has_started_works_in_every_host(body):
    assert body(scenes.loaded_here)
    reaches(body.start(scenes.log_and_fail, message := uuid4().hex), "failed")
    for logger in ("behaviour", "orchestrator.engine.failures"):
        assert message in journal.seen(logger, "logged")["message"]


@EVERYWHERE
def test_large_values_come_and_go_through_files(body, site):
    before = site.storage.values()
    assert body(scenes.echo, LARGE) == LARGE
    assert len(site.storage.values() - before) == 2


@ON_WORKERS
@pytest.mark.parametrize("end", ["timeout", "cancel"])
def test_a_task_whose_storage_hangs_waits_alone_and_can_be_stopped(body, site, end):
    neighbour = None
    with site.storage.hanging("open") as has_hung:
        handle = body.start(scenes.size_of, LARGE, timeout=0.5 if end == "timeout" else None)
        eventually(lambda: handle.attempts and has_hung())
        if body.executor in ("thread", "loop"):
            neighbour = body.start(scenes.wait, "neighbour")
            journal.seen("neighbour")
        if end == "cancel":
            handle.cancel()
        reaches(handle, "canceled" if end == "cancel" else "failed")
        assert Attempt.objects.get(task=handle.id).outcome == ("stopped" if end == "cancel" else "timeout")
    journal.open_latch("neighbour")
    assert not neighbour or (neighbour.result(60), neighbour.attempts) == (None, 1)


@places(["thread", "loop"], ["plain"])
def test_an_ending_that_postgresql_refuses_holds_up_no_other(body):
    unlucky, *others = handles = [body.start(scenes.wait, f"body {n}", "all") for n in range(9)]
    have_started(len(handles))
    with refused("task", f"NEW.id = '{unlucky.id}' AND NEW.state = 'completed'"):
        journal.open_latch("all")
        for handle in others:
            handle.result(60)
        assert body(scenes.size_of, "new") == 3 and unlucky.state == "running"
    unlucky.result(60)
    assert unlucky.attempts == 1


@places(["loop"], ["plain"])
def test_large_arguments_in_flight_are_bounded_and_small_ones_pass_them(body):
    handles = [body.start(scenes.wait_with, f"body {n}", "x" * 1_900_000) for n in range(50)]
    have_started(33)
    assert body(scenes.size_of, "small") == 5
    assert len(journal.starts()) <= 35
    journal.open_latch("all")
    assert [handle.result(60) for handle in handles] == [1_900_000] * 50


@places(["thread", "loop"], ["plain"])
def test_the_victim_of_a_neighbour_that_hangs_again_and_again_moves_to_a_quieter_process(body):
    victim = body.start(scenes.wait, "victim")
    journal.seen("victim")
    reaches(scenes.hangs.using(queue=body.project).enqueue(), "failed")
    journal.seen("victim", times=2)
    reaches(scenes.hangs.using(queue=body.project).enqueue(), "failed")
    journal.open_latch("victim")
    victim.result(60)
    assert victim.attempts == 2
