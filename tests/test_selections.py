"""An operation checks every condition of its selection again, in the preview and in the act."""

import json

import psycopg
import pytest

import orchestrator
from orchestrator.models import Confirmation, Task
from orchestrator.operations import actions, bulk, confirmations
from orchestrator.operations.record import By
from orchestrator.operations.selection import Selection, conditions_of
from orchestrator.testing import inline
from tests.app.tasks import add, failing
from tests.support.refusals import refused
from tests.support.scripted import start
from tests.test_console import ROOT, fail, send, words

NO_LONGER = "It no longer matches the filter."


def preview_purge(client, handles, query):
    choice = {"action": "purge", "select_across": "1", "_selected_action": handles[0].id, "index": "0"}
    return client.post(f"{ROOT}/task/?{query}", choice, follow=True)


def left():
    return [str(id) for id in Task.objects.filter(name=failing.name).values_list("id", flat=True)]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "query", ["q=no+disk", "error=disk", "q=no+disk&name=" + failing.name, "state=completed&state=failed"]
)
def test_one_that_was_retried_to_success_is_not_purged(admin_client, engine, query, count):
    handles = fail(engine, *["no disk"] * count)
    preview = preview_purge(admin_client, handles, query)
    handles[0].retry(), handles[0].complete()
    assert NO_LONGER in words(send(admin_client, preview, submitted="preview"))
    send(admin_client, preview), engine.drain()
    assert left() == [handles[0].id]


@pytest.mark.parametrize(
    ("query", "change"),
    [
        ("q=tenant%3D1", {"labels": {"tenant": "2"}}),
        ("label=tenant%3D1", {"labels": {"tenant": "2"}}),
        ("q=tenant%3D1&label=shop%3Da", {"labels": {"shop": "a"}}),
        ("q=tenant%3D1&label=shop%3Da", {"labels": {"tenant": "1"}}),
        ("q=disk&error=full", {"error": "ValueError: disk"}),
        ("q=disk&error=full", {"error": "ValueError: full"}),
        ("resource=odd%00name", {"resource_keys": None}),
    ],
)
def test_each_condition_counts(admin_client, engine, query, change):
    declared = failing.using(labels={"tenant": "1", "shop": "a"}, exclusive="odd\0name")
    handles = declared.enqueue_many([{"message": "disk full"}] * 2)
    engine.drain()
    preview = preview_purge(admin_client, handles, query)
    Task.objects.filter(id=handles[0].id).update(**change)
    send(admin_client, preview), engine.drain()
    assert left() == [handles[0].id]


@pytest.mark.parametrize("query", ["state__in=failed", "q=odd%00name"])
def test_a_condition_that_cannot_be_checked_again_is_refused(admin_client, engine, query):
    handles = fail(engine, *"ab")
    assert "cannot check" in words(preview_purge(admin_client, handles, query))
    assert not Confirmation.objects.exists()


def test_a_filter_beside_a_dry_run_counts_until_each_targets_turn(cli, engine, monkeypatch):
    handles = fail(engine, *"ab")
    preview = cli("purge", "--name", failing.name, "--dry-run", "--json")["preview"]
    usual = bulk.start

    def start_after_a_retry(*arguments):
        handles[0].retry(), handles[0].complete()
        return usual(*arguments)

    monkeypatch.setattr(bulk, "start", start_after_a_retry)
    assert cli("purge", "--state", "failed", "--yes", "--preview", preview, "--json")["refusals"] == {NO_LONGER: 1}


def test_a_kind_narrows_a_dry_run(cli, engine):
    process, _ = start(lambda p: p.signal("go")), add.using(run_after=60).enqueue(1)
    engine.drain()
    preview = cli("cancel", "--state", "running,scheduled", "--dry-run", "--json")["preview"]
    assert cli("cancel", "--kind", "task", "--yes", "--preview", preview, "--json")["applied"] == 1
    assert process.state == "running"


def test_a_filter_beside_ids_counts_until_each_ones_turn(cli, engine, monkeypatch):
    handles, usual = fail(engine, *"ab"), actions.apply_to_one

    def apply_and_retry_the_next(*arguments):
        if handles[1].state == "failed":
            handles[1].retry(), handles[1].complete()
        return usual(*arguments)

    monkeypatch.setattr(actions, "apply_to_one", apply_and_retry_the_next)
    assert NO_LONGER in cli("purge", *(each.id for each in handles), "--state", "failed", status=1)


def test_what_the_previous_release_stored_still_runs(cli, engine):
    handles = fail(engine, *"ab")
    still = {"states": [], "at_step": None, "error": "ValueError", "cause": None}
    fixed = confirmations.fix_targets("purge", [Task.objects.all()], still)
    fixed.options = json.dumps({})
    confirmations.store(fixed), handles[0].retry(), handles[0].complete()
    cli("purge", "--yes", "--preview", fixed.id)
    assert left() == [handles[0].id]


def test_conditions_are_stored_as_the_previous_release_reads_them():
    selections = Selection(states=["failed"], kind="task", ids=[]), Selection(error="disk", cause=0)
    assert conditions_of(selections) == {"states": ["failed"], "error": "disk", "cause": 0}


def test_a_locked_target_holds_up_no_other(empty, stack):
    with inline() as engine, psycopg.connect(stack.postgresql.url) as other:
        handles = add.using(run_after=3600).enqueue_many([{"a": 1}] * 3)
        fixed = confirmations.fix_targets("cancel", [Task.objects.all()], {})
        other.execute("SELECT FROM orchestrator_task WHERE id = %s FOR UPDATE", [handles[0].id])
        assert bulk.preview(fixed, {}, lambda _: True).refusals == {actions.LOCKED: 1}
        run = orchestrator.get(bulk.start(fixed, By(), {}))
        engine.drain()
        assert [each.state for each in handles] == ["scheduled", "canceled", "canceled"]
        other.rollback(), engine.advance(5)
        assert run.result() == {"applied": 3, "refused": 0}


@pytest.mark.parametrize(
    ("command", "table", "column"),
    [(["pause"], "process", "id"), (["move-timer", "--timer", "nap", "--after-start", 700], "step", "process_id")],
)
def test_a_target_that_postgresql_refuses_holds_up_no_other(cli, engine, command, table, column):
    handles = [start(lambda p: p.sleep("nap", 600)) for _ in range(3)]
    engine.drain()
    with refused(table, f"OLD.{column} = '{handles[0].id}'"):
        report = cli(*command, "--state", "running", "--yes", "--json")
    assert (report["applied"], report["refusals"]) == (2, {"refused by a trigger": 1})
