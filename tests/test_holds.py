import pytest

import orchestrator
from orchestrator import Failed, TimedOut
from orchestrator.models import Ticket
from tests.support.scripted import broken, code, do, ran, scripted, slow, start, states

pytestmark = pytest.mark.usefixtures("engine")


def on(*names, after=0):
    return slow(after, exclusive=names)


def test_a_hold_keeps_its_resources_across_steps_timers_and_a_pause(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            await p.run(on("A"), "inside 1")
            await p.sleep("nap", 10)
            await p.run(on("A"), "inside 2")
        await p.run(on("A"), "after")

    handle = start(main)
    engine.drain()
    outsider = do.using(shared="A").enqueue("outsider")
    handle.pause()
    engine.advance(60)
    assert [(each.id, each.resource, each.holding) for each in outsider.blocked_by] == [(handle.id, "A", True)]
    handle.resume()
    handle.result()
    assert (ran, Ticket.objects.count()) == (["inside 1", "inside 2", "outsider", "after"], 0)


def test_steps_and_children_inherit_and_still_exclude_one_another(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            await p.all([p.run(on("A").using(retries=1, backoff=5), "first"), p.run(scripted, "child")])

    async def child(p):
        async with p.hold(exclusive="A"):
            await p.run(on("A"), "in the child")

    code["child"] = child

    def flaky(tag, note):
        ran.append(tag)
        assert len(ran) > 1
        return tag

    engine.stub(do, flaky)
    handle = start(main)
    engine.drain()
    waiting = orchestrator.get(handle.steps[2].id)
    assert (waiting.waiting_for, [each.id for each in waiting.blocked_by]) == ("resource", [handle.steps[1].id])
    engine.advance(10)
    assert (handle.state, ran) == ("completed", ["first", "first", "in the child"])


def test_a_step_stands_at_its_holds_place_so_a_later_waiter_cannot_block_it(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            await p.signal("go")
            await p.run(on("B"), "inside")

    handle = start(main)
    engine.drain()
    later = on("A", "B").enqueue("later")
    handle.signal("go")
    later.result()
    assert ran == ["inside", "later"]


def test_a_step_passes_waiters_that_wait_for_its_own_hold(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            await p.signal("go")
            await p.run(on("B"), "inside")

    async def earlier(p):
        async with p.hold(exclusive="C"):
            await p.signal("go")
            await p.all(p.run(on("A", "B"), f"waiter {n}") for n in range(3))

    first = start(earlier, "earlier")
    engine.drain()
    second = start(main)
    engine.drain()
    first.signal("go")
    engine.drain()
    second.signal("go")
    first.result(), second.result()
    assert ran == ["inside", "waiter 0", "waiter 1", "waiter 2"]


@pytest.mark.parametrize("inner", ["step", "hold", "child"])
def test_a_cycle_of_holders_fails_its_youngest_step_and_names_the_cycle(engine, inner):
    def crossing(held, wanted):
        async def main(p):
            async with p.hold(exclusive=held):
                await p.signal("go")
                if inner == "hold":
                    async with p.hold(exclusive=wanted):
                        return None
                return await (p.run(scripted, "child", wanted) if inner == "child" else p.run(on(wanted), held))

        return start(main, held)

    code["child"] = lambda p, wanted: p.run(on(wanted), wanted)
    older, younger = crossing("A", "B"), crossing("B", "A")
    for handle in (older, younger):
        engine.drain()
        handle.signal("go")
    with pytest.raises(Failed, match="Deadlock") as caught:
        younger.result()
    assert f"hold A of process {older.id}" in str(caught.value) and f"hold B of process {younger.id}" in str(
        caught.value
    )
    assert (caught.value.type, older.state) == ("Deadlock", "completed")


def test_awaiting_an_outside_step_that_needs_the_hold_is_a_cycle_too(engine):
    async def main(p):
        outside = p.run(on("A", after=5), "outside")
        async with p.hold(exclusive="A"):
            await outside

    handle = start(main)
    engine.advance(5)
    assert "Deadlock" in handle.error


def test_holds_that_merely_wait_for_one_another_are_left_alone(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            await p.run(on("B"), "inside")

    async def other(p):
        async with p.hold(exclusive="B"):
            await p.sleep("nap", 100)

    start(other, "other")
    engine.drain()
    handle = start(main)
    engine.advance(100)
    assert handle.state == "completed"


def test_a_hold_is_released_only_when_its_last_inner_step_has_stopped(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            straggler = p.run(on("A", after=5), "straggler")
        await straggler
        await p.signal("never")

    start(main)
    engine.drain()
    on("A").enqueue("outsider")
    engine.advance(5)
    assert ran == ["straggler", "outsider"]


def test_shared_holds_overlap_and_cannot_be_raised_to_exclusive(engine):
    async def main(p):
        async with p.hold(shared="A"):
            await p.run(do.using(shared="A"), "read")
            await p.signal("go")
            await p.run(on("A"), "write")

    first, _ = start(main), start(main)
    first.signal("go")
    writer = on("A", after=1).enqueue("writer")
    engine.advance(1)
    assert (ran, first.state) == (["read", "read"], "stalled") and "only held shared" in first.error
    assert first.id in [each.id for each in writer.blocked_by]


def test_a_hold_that_times_out_or_is_canceled_leaves_the_line(engine):
    async def patient(p):
        async with p.hold(exclusive="A"):
            await p.signal("never")

    async def impatient(p):
        try:
            async with p.hold(exclusive="A", timeout=5):
                return "got it"
        except TimedOut:
            return "gave up"

    holder, waiter, other = start(patient), start(patient), start(impatient, "impatient")
    engine.advance(5)
    assert (other.result(), waiter.waiting_for, states(waiter)) == ("gave up", "resource", [("hold A", "waiting")])
    waiter.cancel(), holder.terminate()
    engine.drain()
    assert Ticket.objects.count() == 0


def test_a_restart_inside_a_hold_is_refused(engine):
    async def main(p):
        async with p.hold(exclusive="A"):
            p.restart()

    handle = start(main)
    engine.drain()
    assert "refused inside a hold" in handle.error


@pytest.mark.parametrize("how", ["retry", "reset"])
def test_going_back_into_a_released_hold_takes_it_again_first(engine, how):
    async def main(p):
        async with p.hold(exclusive="A"), p.hold(exclusive="B"):
            await p.run(do, "kept")
            await p.run(on("A", "B").using(step="again"), "again")

    async def other(p):
        async with p.hold(exclusive="B"):
            await p.signal("go")

    broken.add("again")
    handle = start(main)
    engine.drain()
    rival = start(other, "other")
    engine.drain()
    broken.clear(), ran.clear()
    handle.retry() if how == "retry" else handle.reset("again")
    engine.drain()
    assert (ran, handle.waiting_for, [each.id for each in handle.blocked_by]) == ([], "resource", [rival.id])
    rival.signal("go")
    handle.result()
    assert (ran, Ticket.objects.count()) == (["again"], 0)
