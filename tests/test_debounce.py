"""`debounce`."""

import os
import random
import signal
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

import orchestrator
from orchestrator import Canceled, PollAgain, Unreadable, task
from orchestrator.models import MergedCall, Process, Task
from orchestrator.operations import debounce
from orchestrator.operations.purge import purge
from orchestrator.operations.record import By
from orchestrator.operations.reencrypt import reencrypt
from orchestrator.scheduler import debounced_calls
from tests.app import flow, tasks
from tests.app.models import Entry
from tests.app.processes import sleeper
from tests.support import journal
from tests.support.refusals import refused
from tests.support.scripted import code, do, ran, scripted, start
from tests.support.threads import Elsewhere
from tests.support.waiting import eventually

save = do.using(debounce=10, debounce_key="document")


def test_calls_become_one_run_after_the_last_with_its_arguments(engine, cli):
    handles = []
    for tag in "abc":
        handles.append(save.enqueue(tag))
        engine.advance(9)
    assert (ran, {handle.waiting_for for handle in handles}) == ([], {"debounce"})
    assert cli("why", handles[-1].id, "--json")["causes"][0]["kind"] == "debounce"
    engine.advance(1)
    assert (ran, [handle.result() for handle in handles]) == (["c"], ["c"] * 3)
    assert orchestrator.get(handles[-1].id).arguments == {"tag": "c"}
    purge(Task, Task.objects.get().id, By())
    assert not MergedCall.objects.exists()


@pytest.mark.parametrize(("options", "after"), [({}, 100), ({"debounce_max": 25}, 25)])
def test_a_stream_of_calls_cannot_put_the_run_off_for_ever(engine, options, after):
    first = save.using(**options).enqueue("first")
    for number in range(30):
        engine.advance(5)
        save.using(**options).enqueue(str(number))
    assert first.started_at - first.created_at == timedelta(seconds=after)


def test_the_key_is_all_the_arguments_however_they_were_written(engine):
    plain = do.using(debounce=1)
    plain.enqueue("a", {"x": 1, "y": 2}), plain.enqueue(note={"y": 2, "x": 1}, tag="a")
    plain.enqueue("b"), plain.enqueue("b", None)
    engine.advance(1)
    assert ran == ["a", "b"]
    for wrong in ({"key": "k"}, {"debounce_max": 0.5}):
        with pytest.raises(ValueError, match="debounce"):
            plain.using(**wrong)


@task
def poller():
    raise PollAgain(600)


@pytest.mark.parametrize(("resource", "order"), [("A", ["last", "behind"]), ("B", ["behind", "last"])])
def test_a_run_that_waits_in_the_line_takes_in_later_calls(engine, resource, order):
    holder, first = poller.using(exclusive=["A", "B"]).enqueue(), save.using(exclusive="A").enqueue("first")
    engine.advance(200 if resource == "A" else 20)
    behind, last = do.using(exclusive="A").enqueue("behind"), save.using(exclusive=resource).enqueue("last")
    engine.advance(10)
    holder.cancel()
    assert (first.result(), last.result(), behind.result()) == ("last", "last", "behind")
    assert ran == order


@pytest.mark.parametrize(
    ("option", "values", "order"),
    [
        ("fair", ["ann", "bob"], ["call 3", "behind"]),
        ("weight", [1, 2], ["call 3", "behind"]),
        ("priority", [1, 2], ["call 3", "behind"]),
        ("queue", ["one", "two"], ["first", "behind", "call 3"]),
        ("shared", ["B", "C"], ["first", "behind", "call 3"]),
        ("limit", [{"one": 1}, {"two": 1}], ["first", "behind", "call 3"]),
        ("rate", [{"one": "1/s"}, {"two": "1/s"}], ["first", "behind", "call 3"]),
    ],
)
def test_past_debounce_max_a_run_keeps_its_place_whatever_the_later_calls_ask_for(engine, option, values, order):
    calls = [save.using(**{"exclusive": "A", "fair": "ann", option: value}) for value in values]
    holder, _ = poller.using(exclusive="A").enqueue(), calls[0].enqueue("first")
    engine.advance(101)
    do.using(exclusive="A").enqueue("behind")
    for number in (1, 3):
        calls[1].enqueue(f"call {number}")
        engine.advance(1)
    holder.cancel()
    engine.advance(10)
    assert ran == order


def settle_all():
    while debounced_calls.sweep():
        pass


@pytest.mark.parametrize("model", [Task, Process])
def test_a_flood_of_calls_is_merged_in_bounded_batches_between_which_other_keys_go_on(empty, monkeypatch, model):
    monkeypatch.setattr(debounce, "MOST_CALLS", 500)
    call, name = (tasks.add, "a") if model is Task else (sleeper, "seconds")
    handles = call.using(debounce=0, debounce_key="flood").enqueue_many([{name: each} for each in range(3000)])
    other = call.using(debounce=0, debounce_key="other").enqueue(1)
    with CaptureQueriesContext(connection) as queries:
        debounced_calls.sweep(), debounced_calls.sweep()
    assert len(queries) < 200
    assert model.objects.count() > 2
    assert other.waiting_for != "debounce"
    settle_all()
    assert model.objects.filter(debounce=None).count() == model.objects.count() == 2
    assert handles[0].arguments == handles[1500].arguments == {name: 2999}


def test_a_cancel_reaches_more_calls_than_one_batch_holds(engine, monkeypatch):
    monkeypatch.setattr(debounce, "MOST_CALLS", 3)
    handles = save.enqueue_many([{"tag": str(each)} for each in range(10)])
    handles[5].cancel()
    assert {handle.state for handle in handles} == {"canceled"}


def test_a_key_whose_merge_is_refused_or_locked_holds_up_no_other(empty, elsewhere):
    calls = {key: tasks.add.using(debounce=0, debounce_key=key) for key in ("refused", "locked", "free")}
    handles = {key: call.enqueue_many([{"a": 1}, {"a": 2}]) for key, call in calls.items()}
    with refused("task", f"OLD.id = '{handles['refused'][1].id}'", "DELETE"), elsewhere.transaction():
        elsewhere.do(list, Task.objects.filter(id=handles["locked"][0].id).select_for_update())
        settle_all()
        assert [each[1].state for each in handles.values()] == ["scheduled", "scheduled", "waiting"]
    eventually(lambda: settle_all() or Task.objects.filter(state="waiting").count() == 3)
    assert [each[0].arguments for each in handles.values()] == [{"a": 2}] * 3


def test_the_contexts_and_keyed_signals_of_merged_calls_reach_the_run(engine):
    async def main(p):
        return [await p.signal("go"), await p.signal("go")]

    code["main"] = main
    handles = [scripted.using(debounce=5).enqueue("main") for _ in range(3)]
    for number, (handle, key) in enumerate(zip(handles, "aab", strict=True)):
        handle.signal("go", number, key=key)
        handle.context.apply(lambda values, number=number: values.update({str(number): number}))
    engine.advance(5)
    assert handles[0].result() == [0, 2]
    assert handles[0].context.get() == {"0": 0, "1": 1, "2": 2}


OLD, NEW, NEWER = "o" * 32, "n" * 32, "r" * 32


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("rotations", [[[], [NEW]], [[OLD], [NEW, OLD]], [[OLD], [NEW, OLD], [NEWER, NEW]]])
def test_a_run_that_outlasts_reencrypt_is_followed_and_not_overlapped(engine, configure, rotations, is_released):
    configure(ENCRYPTION_KEYS=rotations[0])
    call = poller.using(debounce=1)
    running = call.enqueue()
    engine.advance(1)
    waiting = call.enqueue()
    if is_released:
        Task.objects.update(sealed_debounce_key=None)
    for keys in rotations[1:]:
        configure(ENCRYPTION_KEYS=keys)
        reencrypt(print)
    configure(ENCRYPTION_KEYS=rotations[-1][:1])
    later = call.enqueue()
    engine.advance(5)
    assert [each.attempts for each in (running, waiting, later)] == [1, 0, 0]
    assert Task.objects.count() == 2


def test_callers_with_different_first_keys_who_cannot_see_each_other_cause_one_run(empty, configure, elsewhere):
    call = tasks.add.using(debounce=0, debounce_key="k")
    with elsewhere.transaction():
        configure(ENCRYPTION_KEYS=[OLD, NEW])
        first = elsewhere.do(call.enqueue, 1)
        configure(ENCRYPTION_KEYS=[NEW, OLD])
        call.enqueue(2)
    eventually(lambda: settle_all() or not Task.objects.filter(state="scheduled").exists())
    assert Task.objects.count() == 1
    assert first.arguments == {"a": 2}


def test_a_run_that_is_retried_after_reencrypt_is_not_overlapped(engine, configure):
    configure(ENCRYPTION_KEYS=[OLD])
    call = poller.using(debounce=1)
    first = call.enqueue()
    first.fail()
    configure(ENCRYPTION_KEYS=[NEW, OLD])
    reencrypt(print)
    configure(ENCRYPTION_KEYS=[NEW])
    first.retry()
    engine.drain()
    later = call.enqueue()
    engine.advance(5)
    assert (first.attempts, later.attempts) == (1, 0)


def test_reencrypt_goes_on_around_a_row_that_is_refused(empty, configure):
    handles = tasks.add.enqueue_many([{"a": 1}] * 3)
    configure(ENCRYPTION_KEYS=[NEW])
    with (
        refused("task", f"OLD.id = '{handles[0].id}'"),
        pytest.raises(Unreadable, match=r"1 rows.*refused by a trigger"),
    ):
        reencrypt(print)


def test_calls_under_a_former_name_are_merged(engine):
    def body(): ...

    task(name="debounced before", debounce=1)(body).enqueue()
    task(name="debounced now", aliases=["debounced before"], debounce=1)(body).enqueue()
    engine.advance(1)
    assert Task.objects.count() == 1


def test_a_call_after_the_start_causes_another_run_which_waits_for_the_first(engine, cli):
    engine.stub(do, lambda tag, note: ran.append(tag) or (1 / (len(ran) > 1) and tag))
    first = save.using(retries=1, backoff=[100]).enqueue("first")
    engine.advance(10)
    second = save.enqueue("second")
    engine.advance(50)
    assert cli("why", second.id, "--json")["causes"][0]["id"] == first.id
    engine.advance(50)
    assert ran == ["first", "first", "second"]


def test_a_rollback_counts_for_nothing_and_a_cancel_reaches_every_call(engine):
    kept = save.enqueue("kept")
    with suppress(ZeroDivisionError), transaction.atomic():
        save.enqueue("undone")
        raise ZeroDivisionError
    engine.advance(10)
    first, second = save.enqueue("a"), save.enqueue("b")
    second.cancel()
    engine.advance(10)
    assert (kept.result(), ran) == ("kept", ["kept"])
    with pytest.raises(Canceled):
        first.result()


def test_processes_and_steps_are_debounced_too(engine):
    async def main(p, number):
        return [number, await p.signal("go")]

    code["main"] = main
    debounced = scripted.using(debounce=5, debounce_key="k")
    first, second = debounced.enqueue("main", 1), debounced.enqueue("main", 2)
    second.signal("go", "early")
    engine.advance(4)
    assert Process.objects.get().started_at is None
    engine.advance(1)
    assert first.result() == second.result() == [2, "early"]

    callers = [start(lambda p, tag=tag: p.run(save, tag), tag) for tag in "xyz"]
    engine.drain()
    callers[0].cancel()
    engine.advance(10)
    assert ([each.result() for each in callers[1:]], ran) == (["z", "z"], ["z"])


@pytest.mark.parametrize("seed", [1, 2])
def test_the_last_committed_call_is_always_followed_by_a_run_and_no_two_runs_overlap(cluster, seed):
    rng, callers = random.Random(seed), [Elsewhere() for _ in range(3)]
    schedulers = [cluster.scheduler(), cluster.scheduler()]
    cluster.worker(slots=3)
    blocks, committed, pending = {}, [], {caller: [] for caller in callers}

    def edit(kind, document):
        Entry.objects.create(text=f"{kind} {document}")
        return flow.INDEXERS[kind].enqueue(f"{kind} {document}")

    def close(caller, is_kept):
        caller.do(transaction.set_rollback, not is_kept)
        caller.do(blocks.pop(caller).__exit__, None, None, None)
        committed.extend(pending[caller] * is_kept)
        pending[caller] = []

    for _ in range(300):
        caller, chance = rng.choice(callers), rng.random()
        if caller not in blocks:
            blocks[caller] = transaction.atomic()
            caller.do(blocks[caller].__enter__)
        # The call would hang here if callers waited for each other.
        pending[caller].append(caller.do(edit, rng.choice(list(flow.INDEXERS)), rng.randrange(2)))
        if chance < 0.6:
            close(caller, chance > 0.15)
        if chance < 0.02 and (starts := journal.entries(event="start")):
            with suppress(ProcessLookupError):
                os.kill(starts[-1]["pid"], signal.SIGKILL)
        elif chance > 0.99:
            cluster.redis.flushall()
        elif chance > 0.985:
            schedulers.pop(0).kill_all()
            schedulers.append(cluster.scheduler())
        if chance > 0.8 and committed:
            with suppress(TimeoutError):
                committed[-1].result(0.05)
    for caller in callers:
        close(caller, True) if caller in blocks else None
        caller.close()

    assert all(handle.result(60) for handle in committed)
    eventually(lambda: not any(model.objects.filter(finished_at=None).exists() for model in (Task, Process)))
    for document in set(Entry.objects.values_list("text", flat=True)):
        entries = journal.entries(document)
        assert entries[-1]["edits"] == Entry.objects.filter(text=document).count()
        fences = [each["fence"] for each in entries]
        assert fences == sorted(fences)
    assert len(journal.starts()) < len(committed)


def test_only_the_latest_failed_run_can_be_retried(engine):
    debounced, handles = tasks.failing.using(debounce=1, debounce_key="k"), []
    for message in "ab":
        handles.append(debounced.enqueue(message))
        engine.advance(2)
    with pytest.raises(orchestrator.InvalidState, match="taken over"):
        handles[0].retry()
    handles[1].retry()
