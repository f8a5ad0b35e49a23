"""Steps whose arguments differ only in fields that a default or a factory may have filled."""

import json
from dataclasses import dataclass, field, make_dataclass
from datetime import date, datetime
from uuid import UUID, uuid4

import pydantic
import pytest
from django.utils import timezone
from freezegun import freeze_time

from orchestrator import task
from orchestrator.models import Step
from orchestrator.processes.decide.decider import Decider
from tests.support.scripted import deploy, ran, start


@dataclass(frozen=True)
class Invoice:
    id: UUID = field(default_factory=uuid4)


@dataclass
class Stamped:
    id: UUID = field(default_factory=uuid4)
    at: datetime = field(default_factory=timezone.now)


@dataclass
class Dated:
    day: date = field(default_factory=lambda: timezone.now().date())


@dataclass
class Nested:
    invoice: Stamped = field(default_factory=Stamped)


@pydantic.dataclasses.dataclass
class Checked:
    id: UUID = pydantic.Field(default_factory=uuid4)


class Model(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)


# An annotation, a value with the given number in it, and a value that factories make.
KINDS = {
    "dataclass": (Invoice, lambda n: Invoice(UUID(int=n)), Invoice),
    "beside a factory's value": (Stamped, lambda n: Stamped(UUID(int=n)), Stamped),
    "date": (Dated, lambda n: Dated(date(2020, 1, n)), Dated),
    "nested": (Nested, lambda n: Nested(Stamped(UUID(int=n))), Nested),
    "pydantic dataclass": (Checked, lambda n: Checked(UUID(int=n)), Checked),
    "from a dict": (Model, lambda n: {"id": UUID(int=n)}, dict),
    "models in a list": (list[Model], lambda n: [Model(), Model(id=UUID(int=n))], lambda: [Model(), Model()]),
    "in a set": (set[Invoice], lambda n: {Invoice(UUID(int=n)), Invoice(UUID(int=9))}, lambda: {Invoice(), Invoice()}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def charging(annotation):
    def charge(value):
        ran.append(value)
        return len(ran)

    charge.__annotations__ = {"value": annotation}
    return task(name="charge a lookalike")(charge)


def loop(kind, *numbers):
    """None stands for the value that factories make."""
    annotation, by_hand, made = KINDS[kind]
    charge = charging(annotation)

    async def main(p):
        results = []
        for number in numbers:
            results.append(await p.run(charge, by_hand(number) if number else made()))
            await p.signal("next")
        return results

    return main


def finish(engine, handle):
    for _ in range(3):
        if handle.state == "running":
            handle.signal("next")
            engine.drain()
    return handle.state, len(ran)


@every_kind
@pytest.mark.parametrize("new", [(2, 1), (2,), (3, 2), (None, 1)], ids=["reversed", "removed", "replaced", "displaced"])
def test_a_change_behind_the_run_stalls(engine, kind, new):
    handle = start(loop(kind, 1, 2))
    engine.drain()
    deploy(loop(kind, *new))
    assert finish(engine, handle) == ("stalled", 1)


@every_kind
def test_unchanged_code_carries_on_whoever_made_the_values(engine, kind):
    with freeze_time(tick=True) as clock:
        handle = start(loop(kind, None, 1, None))
        for _ in range(3):
            engine.drain()
            clock.tick(86400)
            handle.signal("next")
        assert handle.result() == [1, 2, 3]


@every_kind
def test_reordered_parallel_steps_keep_their_own_results(engine, kind):
    annotation, by_hand, _ = KINDS[kind]
    charge = charging(annotation)

    def together(*numbers):
        async def main(p):
            results = await p.all(p.run(charge, by_hand(number)) for number in numbers)
            await p.signal("next")
            return results

        return main

    handle = start(together(1, 2, 3))
    engine.drain()
    deploy(together(3, 1, 2))
    handle.signal("next")
    assert handle.result() == [3, 1, 2]


def test_after_consent_each_runs_once(engine):
    handle = start(loop("dataclass", 1, 2))
    engine.drain()
    deploy(loop("dataclass", 2, 1))
    finish(engine, handle)
    handle.resume(accept=True)
    assert finish(engine, handle) == ("completed", 2)
    assert [each.id.int for each in ran] == [1, 2]


def test_a_call_that_a_cached_replay_reaches_later_is_told_apart_too(engine):
    charge = charging(Invoice)

    async def later(p):
        await p.signal("next")
        await p.signal("next")
        await p.run(charge, Invoice(UUID(int=2)))

    handle = start(loop("dataclass", 1, 2))
    engine.drain()
    engine.decider = Decider()
    deploy(later)
    assert finish(engine, handle) == ("stalled", 1)


def test_a_changed_default_does_not_repeat_a_step(engine):
    def version(default):
        price = make_dataclass("Price", [("currency", str, default)])
        charge = charging(price)

        async def main(p):
            for currency in sorted(["EUR", "USD"], key=default.__ne__):
                await p.run(charge, price(currency))
                await p.signal("next")

        return main

    handle = start(version("EUR"))
    engine.drain()
    deploy(version("USD"))
    assert finish(engine, handle) == ("stalled", 1)


def test_a_step_that_the_last_release_stored_still_matches(engine):
    handle = start(loop("dataclass", 1, None))
    engine.drain()
    Step.objects.update(value=None)
    assert Step.objects.get(kind="task").identity == "run charge a lookalike 808d1d5a2255750f250044b4 #1"
    assert finish(engine, handle) == ("completed", 2)


def test_what_is_stored_for_a_long_list_is_small(engine):
    charge = charging(list[Invoice])
    start(lambda p: p.run(charge, [Invoice() for _ in range(1000)]))
    engine.drain()
    assert len(json.loads(Step.objects.get().value)[1]) == 16
