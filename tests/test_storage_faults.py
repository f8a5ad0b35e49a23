"""A payload storage that hangs, or that copies of the database share."""

import shutil
import subprocess
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

from orchestrator import Unreadable
from orchestrator.engine import copies
from orchestrator.local.home import server_account
from orchestrator.local.stack import Stack
from orchestrator.models import Incarnation, Task
from orchestrator.scheduler import orphaned_files
from orchestrator.store import files, storage
from tests.app import tasks
from tests.support.commands import ORCHESTRATOR, run
from tests.support.server_faults import administer
from tests.support.storages import LARGE, LikeAzure, payload_storage
from tests.support.waiting import eventually


@pytest.fixture
def place(cluster):
    with payload_storage(cluster) as place:
        yield place


@pytest.fixture
def sweep(monkeypatch):
    """Gives a function that goes once round the storage, as a scheduler would."""
    monkeypatch.setattr(orphaned_files, "GRACE", 0)
    sweeper = orphaned_files.OrphanedFiles()

    def go_round():
        sweeper._beat_at = sweeper._round_at = 0
        sweeper.sweep()
        sweeper._round_at = float("inf")
        while sweeper.sweep():
            pass

    return go_round


def leave_an_orphan(place):
    before = place.values()
    with transaction.atomic():
        tasks.echo.enqueue(LARGE)
        transaction.set_rollback(True)
    (orphan,) = place.values() - before
    return orphan


def finished_with_a_file():
    (handle := tasks.echo.enqueue(LARGE)).cancel()
    return handle


def let_time_pass():
    Incarnation.objects.update(seen_at=F("seen_at") - timedelta(minutes=1))


@pytest.fixture(params=["snapshot", "template"])
def copy_database(request, cluster):
    """Gives a function that makes a copy, and returns the environment of its programs."""
    original = cluster.stack.postgresql

    def snapshot():
        data = other.postgresql._folder / "data"
        data.parent.mkdir(), shutil.chown(data.parent, server_account().get("user", data.parent.owner()))
        command = [original.programs / "pg_basebackup", "--no-sync", "-c", "fast", "-D", data, "-d", original.url]
        subprocess.run(command, check=True, cwd="/", **server_account())
        other.postgresql._password = original._password
        other.postgresql.start("recovery_init_sync_method=syncfs")
        return {"DATABASE_URL": other.postgresql.url_of("orchestrator"), "ORCHESTRATOR_KEY_PREFIX": "copy"}

    def template():
        transaction.get_connection().close()
        administer(cluster.stack, "CREATE DATABASE copy TEMPLATE orchestrator", database="postgres")
        return {"DATABASE_URL": original.url_of("copy")}

    with Stack() as other:
        yield snapshot if request.param == "snapshot" else template
    administer(cluster.stack, "DROP DATABASE IF EXISTS copy WITH (FORCE)", database="postgres")


def test_a_copy_and_its_original_keep_each_others_files(cluster, place, copy_database, sweep, cli):
    purged_here, purged_there = finished_with_a_file(), finished_with_a_file()
    of_the_copy = copy_database()
    tasks.echo.enqueue(LARGE)
    run(*ORCHESTRATOR, "purge", purged_there.id, env=cluster.environment(**of_the_copy), check=True)
    scheduler = cluster.scheduler(**of_the_copy)
    eventually(lambda: "adopt-files" in scheduler.output())
    sweep()
    cli("purge", purged_here.id)
    leave_an_orphan(place)
    sweep()
    scheduler.kill_all()
    assert len(place.values()) == 3

    cli("adopt-files", "--yes")
    sweep()
    assert len(place.values()) == 2
    assert purged_there.arguments == {"value": LARGE}


@pytest.mark.parametrize("earlier", ["has stopped", "goes on"])
def test_an_earlier_incarnation_at_the_same_address_is_the_past_only_if_it_has_stopped(
    cluster, place, sweep, earlier, caplog
):
    sweep()
    before, orphan = files.writer(), leave_an_orphan(place)
    cluster.restart_postgresql()
    sweep()
    assert orphan.exists()
    if earlier == "goes on":
        files.leave_mark(*before, beat=2)
    let_time_pass()
    sweep()
    assert orphan.exists() == ("adopt-files" in caplog.text) == (earlier == "goes on")


@pytest.mark.parametrize("is_owned", [True, False])
def test_the_files_of_release_2_are_swept_only_where_it_ran(place, sweep, is_owned):
    orphan = leave_an_orphan(place)
    orphan = orphan.rename(orphan.parents[1] / f"{orphan.name[:-24]}{'0' * 24}")
    Incarnation.objects.bulk_create([Incarnation(copies.RELEASE_2)] * is_owned)
    sweep()
    assert orphan.exists() != is_owned


def test_a_storage_that_lists_whole_names_is_swept_in_batches(cluster, sweep, monkeypatch):
    monkeypatch.setattr(orphaned_files, "BATCH", 2)
    monkeypatch.setattr(files, "SHARDS", 2)
    with payload_storage(cluster, LikeAzure) as place:
        kept = tasks.echo.enqueue(LARGE)
        for _ in range(7):
            leave_an_orphan(place)
        sweep()
        assert len(place.values()) == 1
        assert kept.arguments == {"value": LARGE}


def test_a_call_that_hangs_has_a_deadline(place, monkeypatch, cli):
    stored, purged = tasks.echo.enqueue(LARGE), finished_with_a_file()
    monkeypatch.setattr(storage, "_patience", 0.1)
    with place.hanging("save", "open", "delete"):
        in_the_database = tasks.echo.enqueue(LARGE)
        assert len(Task.objects.get(id=in_the_database.id).arguments) > len(LARGE)
        with pytest.raises(Unreadable, match="has not answered"):
            _ = stored.arguments
        cli("purge", purged.id)
    assert stored.arguments == {"value": LARGE}


def test_the_gate_is_rebuilt_while_the_deletion_of_a_file_hangs(cluster, place):
    cluster.options["RETENTION"] = 0
    finished_with_a_file()
    with place.hanging("delete") as has_hung:
        cluster.scheduler()
        eventually(lambda: has_hung() and not Task.objects.exists())
        waiting = tasks.add.enqueue(1)
        cluster.redis.flushall()
        cluster.worker()
        assert waiting.result(60) == 2
    eventually(lambda: not place.values())
