"""Nothing that a body does reaches the next one, or the engine."""

import os
import random
import signal

import pytest
from django.db import connection, connections
from django.utils import translation

from orchestrator import Failed
from orchestrator.models import Attempt, Heartbeat
from tests.app import rooms, tasks
from tests.app.rooms import EVERY_POLLUTER, PLAIN_POLLUTERS, POLLUTERS, observe, pollute, whereabouts
from tests.support import journal
from tests.support.waiting import eventually, reaches

OWN_ROLE = """
DO $$ BEGIN CREATE ROLE shop; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
GRANT ALL ON ALL TABLES IN SCHEMA public TO shop; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO shop
"""


def own_set_up():
    """A project with a role, a session name, settings of its own and three aliases."""
    connection.cursor().execute(OWN_ROLE)
    return {"TEST_OWN_SET_UP": "1"}


@pytest.fixture
def slot(cluster):
    return cluster.worker(slots=1, **own_set_up())


def test_each_kind_of_state_is_gone_for_the_next_body_in_the_same_child(slot):
    clean, child = observe.enqueue().result(60), whereabouts.enqueue().result(60)["pid"]
    for how in EVERY_POLLUTER:
        pollute.enqueue(how).result(60)
        assert (how, observe.enqueue().result(60)) == (how, clean)
    assert whereabouts.enqueue().result(60)["pid"] == child
    assert "WARNING" not in slot.output()


@pytest.mark.parametrize("how", POLLUTERS)
def test_the_observer_sees_each_kind_of_state_and_the_inline_engine_takes_it_back(engine, how):
    clean = observe.enqueue(False).result()
    pollute.enqueue(how).result()
    assert observe.enqueue(False).result() == clean

    def shows(how, fails):
        POLLUTERS[how]()
        try:
            assert observe(False) != clean
        except RuntimeError as error:
            assert "earlier body's wrapper" in str(error)

    engine.stub(pollute, shows)
    if how not in ("listen", "read only"):  # which show only after a real commit
        pollute.enqueue(how).result()


def test_random_pairs_of_polluting_and_observing_bodies(slot):
    rng, clean, pairs = random.Random(11), observe.enqueue().result(60), []
    for _ in range(150):
        how, fails = rng.choice(list(EVERY_POLLUTER)), rng.random() < 0.3
        is_plain = how in PLAIN_POLLUTERS
        is_async = not is_plain and how in POLLUTERS and rng.random() < 0.3
        declared = (rooms.pollute_async if is_async else pollute).using(atomic=not is_plain and rng.random() < 0.4)
        polluter = declared.using(exclusive="A").enqueue(how, fails)
        pairs.append((how, fails, polluter, observe.using(exclusive="A", atomic=rng.random() < 0.3).enqueue()))
    for how, fails, polluter, observer in pairs:
        assert (how, observer.result(60)) == (how, clean)
        assert polluter.error == (f"ValueError: {how}" if fails else None)
        assert polluter.attempts == 1


def test_the_projects_own_set_up_holds_and_connections_are_kept(slot):
    before = whereabouts.enqueue(queries=True).result(60)
    pollute.enqueue("the project's settings").result(60)
    for _, _, work_mem, own, time_zone, role, *_ in observe.enqueue().result(60)["sessions"]:
        assert (work_mem, own, time_zone, role) == ("5MB", "set up", "UTC", "shop")
    assert whereabouts.enqueue(queries=True).result(60) == before
    assert before["set up in"] == before["pid"]
    assert rooms.use_sqlite.enqueue().result(60) == rooms.use_sqlite.enqueue().result(60)


def test_a_body_that_makes_no_query_costs_no_statement(engine, monkeypatch):
    from orchestrator.runner.isolation import connections as loans

    resets = []
    monkeypatch.setattr(loans, "reset", lambda raw: resets.append(raw) or True)
    tasks.add.enqueue(1).result()
    without_a_query = len(resets)
    whereabouts.enqueue(queries=True).result()
    assert len(resets) == 2 * without_a_query + 1


def test_a_module_that_a_body_imports_keeps_what_its_import_set_up_and_no_more(slot):
    found = [rooms.import_lazily.enqueue().result(60) for _ in range(3)]
    assert found == [["yes", {"depth": 0}, [], "default", 50, True]] * 3


def test_pools_that_are_older_than_the_body_neither_hang_nor_leak(cluster):
    cluster.worker(slots=1, TEST_EARLY_POOLS="1")
    assert [rooms.use_module_pool.enqueue("executor").result(60) for _ in range(3)] == [1, 1, 1]
    assert len(set(rooms.ask_threads.enqueue().result(60))) == 1
    assert [rooms.use_module_pool.enqueue("multiprocessing").result(60) for _ in range(3)] == [1, 1, 1]
    rooms.query_in_set_up_thread.enqueue("SELECT set_config('app.tenant', 'acme', false)").result(60)
    assert rooms.query_in_set_up_thread.enqueue("SELECT current_setting('app.tenant', true)").result(60) == [None]


@pytest.mark.parametrize("how", ["thread local", "connection attribute", "tenant setting", "search path", "language"])
def test_inline_a_body_finds_nothing_that_the_test_has_set(engine, how, monkeypatch):
    clean = observe.enqueue(False).result()
    monkeypatch.setattr(rooms.local, "tenant", None, raising=False)
    monkeypatch.setattr(connections["default"], "schema_name", None, raising=False)
    with translation.override(translation.get_language()):
        POLLUTERS[how]()
        own = observe(False)
        assert observe.enqueue(False).result() == clean != own
        assert observe(False) == own or how == "tenant setting"


def test_receivers_share_the_attempts_room(cluster):
    cluster.worker(slots=1, TEST_POLLUTING_RECEIVERS="1")
    first, second = (observe.enqueue().result(60) for _ in range(2))
    assert first["tenant"] == ["from a receiver", None]
    assert second == first


@pytest.mark.parametrize("how", ["thread", "thread's thread", "pool"])
def test_a_thread_that_was_left_behind_never_gets_another_attempt(slot, how):
    first, second = rooms.leave_thread.enqueue("late", how), tasks.job.enqueue("next", latch=True)
    journal.seen("next")
    journal.open_latch("late")
    assert journal.seen("late", "refused")["task"] == first.id
    assert (first.context.get(), second.context.get()) == ({}, {})


def test_threads_find_the_body_that_they_work_for(slot):
    for handle in (rooms.ask_threads.enqueue(), rooms.ask_threads.enqueue()):
        assert handle.result(60) == [handle.id] * 2


@pytest.mark.parametrize("kept", [False, True])
def test_the_connections_of_threads_are_closed(slot, kept):
    def count():
        return rooms.query("SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(0.01)'")[0]

    for handle in rooms.query_from_threads.enqueue_many([{"kept": kept}] * 10):
        handle.result(60)
    eventually(lambda: count() == 0)


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("how", ["playwright", "closed output"])
def test_a_child_that_cannot_be_made_clean_is_replaced(slot, how, atomic):
    before = whereabouts.enqueue().result(60)["pid"]
    spoiler, after = rooms.spoil.using(exclusive="A", atomic=atomic).enqueue(how), whereabouts.using(exclusive="A")
    assert after.enqueue(queries=True).result(60)["pid"] != before
    assert (spoiler.error, spoiler.attempts) == (f"ValueError: {how}", 1)


@pytest.mark.parametrize(
    ("how", "is_named", "end"),
    [
        ("default", False, "kill"),
        ("default", False, "cancel"),
        ("default", False, "kill the worker"),
        ("driver", False, "kill"),
        ("subprocess", False, "cancel"),
        ("subprocess", False, "return"),
        ("default", True, "kill"),
        ("other", True, "kill"),
        ("thread", True, "cancel"),
        ("thread", True, "kill the worker"),
    ],
)
def test_a_statement_is_ended_before_the_resource_passes_on(cluster, how, is_named, end):
    cluster.options["LEASE"] = 3 if end == "kill the worker" else 60
    worker = cluster.worker(slots=2, **own_set_up() if is_named else {})
    handle, behind = rooms.long_statement.enqueue(how), rooms.statements_left.enqueue()
    eventually(rooms.count_statements)
    if end == "kill":
        os.kill(journal.seen("statement")["pid"], signal.SIGKILL)
    elif end == "cancel":
        handle.cancel()
    elif end == "return":
        journal.open_latch("statement")
    else:
        eventually(lambda: not is_named or Heartbeat.objects.exists())
        worker.kill_all()
        cluster.scheduler(), cluster.worker()
    assert behind.result(60) == 0


def test_the_hosts_celery_stays_out_of_our_roles(cluster):
    from celery import Celery

    from orchestrator.worker.celery.app import make_app

    elsewhere = {"TEST_HOST_CELERY": "1", "CELERY_BROKER_READ_URL": "redis+socket:///nonexistent"}
    roles = cluster.scheduler(**elsewhere), cluster.worker(slots=1, **elsewhere)
    app: Celery = make_app()
    app.send_task("hosts", queue="none")
    eventually(lambda: "unregistered task" in cluster.logs())
    with pytest.raises(Failed):
        tasks.suicide.using(crash_retries=0).enqueue("a").result(60)
    reaches(tasks.add.using(run_after=0.1).enqueue(1), "completed")
    for role in roles:
        role.signal(signal.SIGTERM)
        role.process.wait(60)
    assert journal.story("host") == []
    assert Attempt.objects.count() == 2
