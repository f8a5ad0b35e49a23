"""Two releases on one database."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from django.core.management import call_command
from django.db import connection

from locking import Entry, Gate, gate
from orchestrator import Unavailable
from orchestrator.models.live_migrations import AddIndexLive, LiveMigration
from tests.app import tasks
from tests.support import by_hand
from tests.support.builds import forget_later_builds, later_build, migrate_with
from tests.support.cluster import ROOT
from tests.support.commands import ORCHESTRATOR, run
from tests.support.waiting import eventually, somebody_waits_for_a_lock


@pytest.fixture
def upgrading(cluster):
    yield cluster
    for role in cluster.roles:
        role.kill_all()
    forget_later_builds()


def test_neighbours_run_side_by_side_and_an_older_one_stops(upgrading, elsewhere):
    cluster, old = upgrading, upgrading.worker(queues="old,default")
    build = later_build(cluster.folder)
    with ThreadPoolExecutor() as pool, elsewhere.transaction():
        elsewhere.do(lambda: tasks.add.enqueue(1))  # an open transaction, for which the migration must wait
        migration = pool.submit(migrate_with, build, cluster)
        eventually(somebody_waits_for_a_lock)
        assert tasks.add.enqueue(1).result(60) == 2 and not migration.done()
    assert migration.result().returncode == migrate_with(ROOT, cluster).returncode == 0
    cluster.working_folder = build
    cluster.scheduler(), cluster.worker(queues="new")
    handles = [tasks.add.using(exclusive="A", queue=queue).enqueue(1) for queue in ("new", "old") * 5]
    assert [each.result(60) for each in handles] == [2] * 10

    migrate_with(later_build(cluster.folder, 2), cluster)
    assert old.process.wait(60) == 1 and "This program is too old" in old.output()
    for command in ("worker", "migrate"):
        assert "too old" in run(*ORCHESTRATOR, command, env=cluster.environment()).stderr
    with pytest.raises(Unavailable, match="too old"):
        tasks.add.enqueue(1)
    assert cluster.roles[-1].process.poll() is None


@pytest.mark.parametrize("table", ["task", "attempt", "ticket"])
def test_a_connection_goes_on_working_after_a_later_release_drops_a_column(empty, elsewhere, table):
    def alter(change):
        elsewhere.do(lambda: connection.cursor().execute(f"ALTER TABLE orchestrator_{table} {change}"))

    def run_task(key):
        handle = tasks.add.using(exclusive="A", key=key).enqueue(1)
        assert by_hand.end(by_hand.start(by_hand.ticket_of(handle), lease)).state == "completed"

    lease = by_hand.take_lease()
    alter("ADD COLUMN outdated text")
    try:
        connection.close()
        connection.cursor().execute("SET plan_cache_mode = force_generic_plan")  # as after a few calls
        run_task("before")
    finally:
        alter("DROP COLUMN outdated")
    try:
        run_task("after")
    finally:
        connection.close()


def test_the_gate_leaves_an_entry_with_unknown_fields_alone(redis, monkeypatch):
    own, entry, usual = Gate(redis, "gate:", "bell:"), Entry(1, 1, {"r": True}, "q"), gate._compact
    with monkeypatch.context() as patch:
        patch.setattr(gate, "_compact", lambda stored: usual({**stored, "novelty": [1]}))
        own.enter([entry])
    assert own.enter([entry])[0] == set()
    assert own.enter([entry._replace(priority=1)])[0] == {1}


def test_later_migrations_take_no_long_lock():
    for path in sorted((ROOT / "orchestrator/migrations").glob("0*.py"))[8:]:
        migration = import_module(f"orchestrator.migrations.{path.stem}").Migration
        assert issubclass(migration, LiveMigration) or {type(each) for each in migration.operations} == {AddIndexLive}


def test_a_second_role_can_migrate(cluster):
    grants = "GRANT ALL ON ALL TABLES IN SCHEMA public TO second; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO second"
    connection.cursor().execute(f"CREATE ROLE second LOGIN PASSWORD 'second'; {grants}")
    try:
        url = f"postgres://second:second@{cluster.stack.postgresql.url.partition('@')[2]}"
        run(*ORCHESTRATOR, "migrate", env=cluster.environment(DATABASE_URL=url), check=True)
    finally:
        connection.cursor().execute("DROP OWNED BY second; DROP ROLE second")


def test_migrating_to_zero_leaves_nothing(empty):
    try:
        call_command("migrate", "orchestrator", "zero", verbosity=0)
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT proname FROM pg_proc UNION SELECT relname FROM pg_class UNION SELECT typname FROM pg_type"
            )
            assert [name for (name,) in cursor.fetchall() if "orch" in name] == []
    finally:
        call_command("migrate", verbosity=0)
