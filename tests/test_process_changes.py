"""Deploying new code under a run in flight: each row of the table in docs/processes.md."""

from dataclasses import dataclass, field, make_dataclass
from uuid import UUID, uuid4

import pytest
from django.utils import timezone
from pydantic import BaseModel, Field, create_model

from orchestrator import task
from orchestrator.definitions import registry
from orchestrator.models import Step, Task
from orchestrator.processes.replay.identity import digest, of_call
from tests.support.scripted import deploy, do, other, ran, slow, start

DAY = 86400


def program(*lines):
    async def main(p):
        for line in lines:
            if line == "wait":
                await p.signal("go")
            elif callable(line):
                await line(p)
            else:
                await p.run(do.using(step=line), line)

    return main


@pytest.fixture
def change(engine):
    def run(old, new):
        handle = start(program(*old))
        engine.drain()
        ran.clear()
        deploy(program(*new))
        handle.signal("go")
        engine.drain()
        return handle

    return run


def unnamed(*arguments, declared=do, **more):
    return lambda p: p.run(declared, *arguments, **more)


@pytest.mark.parametrize("ahead", [["b", "c", "new"], ["c"], ["new", "b"], []])
def test_changes_ahead_are_followed(change, ahead):
    assert (change(["a", "wait", "b", "c"], ["a", "wait", *ahead]).state, ran) == ("completed", ahead)


@pytest.mark.parametrize("behind", [["a"], ["b"], ["b", "a"]])
def test_steps_behind_may_be_removed_or_swapped(change, behind):
    handle = change([unnamed("x", declared=other), "a", "b", "wait"], [*behind, "wait"])
    assert (handle.state, ran) == ("completed", [])


def test_parallel_steps_may_be_reordered(change):
    results = []

    def parallel(*tags):
        async def line(p):
            results.append(await p.all(p.run(do, tag) for tag in tags))

        return line

    assert change([parallel("a", "b", "a"), "wait"], [parallel("b", "a", "a"), "wait"]).state == "completed"
    assert (results[-1], ran) == (["b", "a", "a"], [])


def test_a_guarded_step_is_skipped_by_runs_that_passed_it_only(change):
    async def guarded(p):
        if p.changed("backup"):
            await p.run(do, "backup")

    assert (change(["drop", "wait"], [guarded, "drop", "wait"]).state, ran) == ("completed", [])
    fresh = start(program(guarded, "drop"))
    fresh.result()
    assert ran == ["backup", "drop"]


@pytest.mark.parametrize("added", ["backup", lambda p: p.sleep("backup", 0)], ids=["step", "wait"])
def test_an_unguarded_addition_behind_stalls_until_it_is_accepted(change, engine, added):
    handle = change(["drop", "wait"], [added, "drop", "wait", "end"])
    assert (handle.state, ran) == ("stalled", [])
    assert "backup" in handle.error and "p.changed" in handle.error and "accept=True" in handle.error
    handle.resume()
    engine.drain()
    assert handle.state == "stalled"
    handle.resume(accept=True)
    handle.result()
    assert ran == (["backup", "end"] if added == "backup" else ["end"])


@pytest.mark.parametrize(
    "new", [[unnamed("charge", 2), "wait"], ["wait", unnamed("charge", 2)]], ids=["behind", "moved ahead"]
)
def test_a_recorded_step_whose_task_is_called_with_other_arguments_stalls(change, new):
    handle = change([unnamed("charge", 1), "wait"], new)
    assert (handle.state, ran) == ("stalled", []) and "scripted.do" in handle.error
    handle.resume(accept=True)
    handle.result()
    assert ran == ["charge"]


def test_a_named_step_may_change_its_arguments(change):
    named = do.using(step="charge")
    assert change([unnamed("a", declared=named), "wait"], [unnamed("b", declared=named), "wait"]).state == "completed"
    assert ran == []


@pytest.mark.parametrize(("aliases", "state"), [([], "stalled"), (["charge_v1"], "completed")])
def test_a_task_that_no_longer_exists_stalls_unless_an_alias_keeps_it(engine, monkeypatch, aliases, state):
    monkeypatch.setattr(registry, "_definitions", dict(registry._definitions))

    def body():
        ran.append("charged")

    handle = start(program(unnamed(declared=task(name="charge_v1")(body)), "wait"))
    engine.drain()
    del registry._definitions["charge_v1"]
    renamed = unnamed(declared=task(name="charge_v2", aliases=aliases)(body))
    deploy(program(renamed, "wait") if aliases else program("wait", renamed))
    handle.signal("go")
    engine.drain()
    assert (handle.state, ran) == (state, ["charged"])
    assert aliases or "`aliases`" in handle.error


def test_durations_and_options_stay_as_recorded_until_a_refresh(engine):
    def version(days, timeout):
        return lambda p: p.all(
            [p.sleep("a", days * DAY), p.sleep("moved", days * DAY), p.run(slow(99 * DAY, timeout=timeout), "x")]
        )

    def timers():
        return [(step.state, (step.due_at - began).days) for step in handle.steps[:2]]

    began, handle = engine.now, start(version(7, 10))
    engine.advance(4 * DAY)
    handle.move_timer("moved", after_start=9 * DAY)
    deploy(version(3, 20))
    handle.signal("just to be decided")
    engine.drain()
    assert (timers(), Task.objects.get().timeout) == ([("waiting", 7), ("waiting", 9)], 10)
    handle.refresh()
    engine.drain()
    assert (timers(), Task.objects.get().timeout) == ([("completed", 3), ("waiting", 9)], 20)


def test_a_hold_that_the_code_no_longer_takes_is_released(engine):
    async def held(p):
        async with p.hold(exclusive="A"):
            await p.signal("go")

    handle = start(held)
    engine.drain()
    behind = do.using(exclusive="A").enqueue("behind")
    deploy(program("wait"))
    handle.refresh()
    assert (behind.result(), handle.state) == ("behind", "running")


def test_identity_ignores_the_order_of_keys_and_sets_and_added_defaults():
    @dataclass
    class Old:
        a: int

    @dataclass
    class New:
        a: int
        b: int = 0

    assert digest({"a": {9, 1}, "b": {"x": 1, "y": 2}}) == digest({"b": {"y": 2, "x": 1}, "a": {1, 9}})
    assert digest(Old(1)) == digest(New(1)) != digest(New(1, 2))
    assert len({digest(each) for each in ([1, 2], [2, 1], "1", 1, {"1": 1}, {1: 1})}) == 6


def test_identity_ignores_how_arguments_were_passed(change):
    assert change([unnamed("a", 1), "wait"], [unnamed(note=1, tag="a"), "wait"]).state == "completed"


@pytest.mark.parametrize("factory", [list, lambda: {"a": 1}, uuid4, timezone.now])
def test_a_field_that_is_added_with_a_factory_leaves_the_identity(factory):
    old, new = (
        make_dataclass("Order", [("a", int), *more]) for more in ([], [("b", object, field(default_factory=factory))])
    )
    assert digest(old(1)) == digest(new(1))
    assert digest(create_model("Order", a=int)(a=1)) == digest(
        create_model("Order", a=int, b=(object, Field(default_factory=factory)))(a=1)
    )


def test_an_identity_that_the_first_release_stored_still_matches(engine):
    @dataclass
    class Order:
        id: int
        tags: list[str] = field(default_factory=list)

    @task(name="ship order")
    def ship(order: Order) -> None:
        ran.append("shipped")

    handle = start(program(unnamed(Order(1), declared=ship), "wait"))
    engine.drain()
    counted_in_full = digest({"order": {"id": 1, "tags": []}})
    assert (
        Step.objects.filter(kind="task")
        .exclude(identity__contains=counted_in_full)
        .update(identity=f"run ship order {counted_in_full} #1")
    )
    handle.signal("go")
    engine.drain()
    assert (handle.state, ran) == ("completed", ["shipped"])


def test_an_explicit_value_of_a_field_with_a_factory_counts():
    order = make_dataclass("Order", [("tags", list, field(default_factory=list))])
    assert digest(order([1])) != digest(order([2])) != digest(order())


def test_identities_tell_chosen_values_apart_and_know_nested_factories(engine):
    class Options(BaseModel):
        tags: list[str] = Field(default_factory=list)

    class Payment(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        options: Options = Field(default_factory=Options)

    @task(name="pay it")
    def pay(payment: Payment) -> None: ...

    def keys(payment):
        return of_call(pay.definition.call(pay.options, (payment,), {}), [payment], with_former=True).keys

    chosen = Payment(id=UUID(int=1))
    assert keys(Payment())[0] == keys(Payment())[0] != keys(chosen)[0] != keys(Payment(id=UUID(int=2)))[0]
    assert f"run pay it {digest({'payment': chosen.model_dump()})}" in keys(chosen)
