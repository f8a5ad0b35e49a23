"""From Python 3.14, an annotation may name a class that is defined further down."""

import sys
from importlib import import_module

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Earlier Pythons evaluate annotations at once.")

SOURCE = """
from dataclasses import dataclass
from django.tasks import task as django_task
from orchestrator import Process, process, task
from orchestrator.backend import options

def resource(order: Order) -> str:
    return f"order:{order.line.count}"

@task(exclusive=resource)
def count(order: Order) -> Line:
    return order.line

@task(remote=True, timeout=60)
def elsewhere(order: Order) -> Line: ...

@process
async def sell(p: Process, order: Order) -> Line:
    @p.on("add")
    def add(more: Line, unused: Later | None = None) -> int:
        return order.line.count + more.count

    @dataclass
    class Later: ...

    await p.signal("go")
    return await p.run(count, order)

def named(line: Line) -> str:
    return "line"

@django_task
@options(exclusive=named)
def plain(line: Line) -> Line:
    return line

@dataclass
class Order:
    line: Line

@dataclass
class Line:
    count: int
"""


@pytest.fixture
def late(engine, tmp_path, monkeypatch):
    (tmp_path / "late_annotations.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("orchestrator.definitions.registry._definitions", {})
    yield import_module("late_annotations")
    del sys.modules["late_annotations"]


def test_tasks_processes_handlers_and_callables_in_options(late):
    handle = late.sell.enqueue(late.Order(late.Line(2)))
    assert handle.update("add", late.Line(3)) == 5
    handle.signal("go")
    assert handle.result() == late.Line(2)


def test_a_remote_task(late):
    assert late.elsewhere.enqueue(late.Order(late.Line(2))).state == "waiting"


def test_djangos_tasks(late, engine):
    result = late.plain.enqueue({"count": 1})
    engine.drain()
    result.refresh()
    assert result.return_value == {"count": 1}
