import asyncio
import ctypes
import enum
import logging
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import celery
from django.db import connection, transaction
from opentelemetry import trace

import orchestrator
from orchestrator import Permanent, PollAgain, current, signals, task
from tests.app import chaos, flow, ordinary, private, processes, remote, rooms, scenes, shared, unruly  # noqa: F401 - workers load only this module
from tests.app.models import Entry
from tests.released import work as released  # noqa: F401
from tests.support import journal

THREADS = ThreadPoolExecutor(1)
if os.environ.get("TEST_ENDLESS_TURN"):
    from orchestrator.worker.hosts import child

    child.Child._may_go_on = lambda self: self.may_work()


def note_start(tag, **details):
    journal.note(tag, "start", number=current().number, fence=current().fence, **details)


@task
def add(a: int, b: int = 1) -> int:
    return a + b


@task
def echo(value):
    return value


@task
def job(tag: str, latch: bool = False, failures: int = 0, seconds: float = 0) -> str:
    note_start(tag)
    try:
        if latch:
            journal.wait_at_latch(tag)
        time.sleep(seconds)
    finally:
        journal.note(tag, "end")
    if current().number <= failures:
        raise ValueError(f"attempt {current().number} of {tag}")
    return tag


class Color(enum.Enum):
    RED = "red"


@dataclass
class Order:
    id: UUID
    placed: datetime
    price: Decimal
    color: Color


@task
def describe(order: Order) -> tuple[Order, list[str]]:
    return order, [type(value).__name__ for value in vars(order).values()]


@task(name="renamed", aliases=["former"])
def renamed() -> str:
    return "found"


if os.environ.get("TEST_NEW_DEPLOY"):

    @task(name="brand_new")
    def brand_new() -> str:
        return "new"


@task
def misbehave(how: str):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    match how:
        case "permanent":
            raise Permanent("never again")
        case "exit":
            raise SystemExit(3)
        case "unstorable error":
            raise ValueError("nul \0 surrogate \ud800 " + "x" * 1_000_000)
        case "unprintable error":
            raise Unprintable
        case "bad poll":
            raise PollAgain("soon")
        case "open transaction":
            transaction.atomic().__enter__()
            Entry.objects.create(text="never committed")
        case "broken connection":
            with suppress(Exception), connection.cursor() as cursor:
                cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        case "wait for another":
            add.using(queue="nowhere").enqueue(1).result()
        case "fork":
            if pid := os.fork():
                os.waitpid(pid, 0)
                return "parent"
            return "fork"
    return {"nan": float("nan"), "object": object(), "huge": "x" * 3_000_000, "odd text": "\0\ud800"}.get(how)


@task
async def async_job(tag: str, latch: bool = False) -> int:
    note_start(tag)
    try:
        while latch and not journal.is_open(tag):
            await asyncio.sleep(0.005)
        await Entry.objects.acreate(text=tag)
        current().context.apply(lambda values: values.update(next=add.enqueue(1).id))
    finally:
        journal.note(tag, "end")
    return current().number


@task
def host_app_name() -> str:
    return str(celery.current_app.main)


@task
def spawner(tag: str, stubborn: bool = False) -> None:
    """Leaves subprocesses behind, some orphaned and one in a session of its own."""
    orphan = int(subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True))
    escaped = int(subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True))
    note_start(tag, subprocesses=[subprocess.Popen(["sleep", "600"]).pid, orphan, escaped])
    while stubborn and current().number == 1:
        with suppress(BaseException):
            time.sleep(600)
        journal.note(tag, "swallowed")
    journal.wait_at_latch(tag)


@task
def threaded(tag: str) -> None:
    """Works in a pool's thread, which an earlier body may have started."""
    work = THREADS.submit(time.sleep, 600 if tag else 0)
    note_start(tag)
    work.result()


@task
def survivors(pids: list[int]) -> list[int]:
    return [pid for pid in pids if journal.is_alive(pid)]


@task
def successor(tag: str) -> list[int]:
    """Which processes of that tag's first start are alive as this one begins."""
    first = journal.entries(tag, "start")[0]
    return survivors([first["pid"], *first.get("subprocesses", [])])


@task
def hog(tag: str, how: str, seconds: int) -> None:
    note_start(tag)
    until = time.monotonic() + seconds
    if how == "gil":
        ctypes.PyDLL(None).sleep(seconds)
    while time.monotonic() < until:
        if how == "sleep":
            time.sleep(0.1)
    journal.note(tag, "end")


@task
def suicide(tag: str) -> None:
    note_start(tag)
    os.kill(os.getpid(), signal.SIGKILL)


@task
def reporter(tag: str, beats: float = 0) -> None:
    note_start(tag)
    until = time.monotonic() + beats
    while time.monotonic() < until:
        current().heartbeat()
        time.sleep(0.001)
    journal.note(tag, "silent")
    current().progress(1, 2, "half \0way")
    journal.wait_at_latch(tag)
    current().progress(2, 2, "done")


@task
def checkpointed(tag: str) -> list[int]:
    attempt = current()
    attempt.context.apply(lambda values: values.setdefault("seen", []).append(attempt.number))
    if attempt.number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return attempt.context.get()["seen"]


@task
def poller(tag: str, after: float = 0.05) -> int:
    note_start(tag)
    if not journal.is_open(tag):
        raise PollAgain(after)
    return current().number


@task(atomic=True)
def writer(tag: str, latch: bool = False, failures: int = 0, dangling: bool = False) -> int:
    entry = Entry.objects.create(text=tag, previous_id=-1 if dangling else None)
    note_start(tag)
    if latch:
        journal.wait_at_latch(tag)
    if current().number <= failures:
        raise ValueError("after the write")
    return entry.id


@task(atomic=True)
def row_locker(tag: str, entry: int) -> None:
    Entry.objects.filter(id=entry).update(text=f"attempt {current().number}")
    note_start(tag)
    journal.wait_at_latch(tag)


@task
def slow_query(tag: str) -> None:
    note_start(tag)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(600)")


@task
def canceler(id: str) -> None:
    orchestrator.get(id).cancel()


@task(atomic=True)
def hooked(tag: str) -> None:
    transaction.on_commit(lambda: (journal.note(tag, "start"), time.sleep(600)))


@task(atomic=True)
def reporting_writer(tag: str) -> int:
    current().progress(1, 2)
    journal.wait_at_latch(tag)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@task
def observed() -> str:
    logging.getLogger("shop").warning("from the body")
    return format(trace.get_current_span().get_span_context().trace_id, "x")


def note_signal(signal, task, **details):
    if task.name == observed.name:
        journal.note(str(task.id), details.get("outcome", "started"))


def dawdle(task, **_):
    if task.name == job.name:
        journal.note("receiver", "called")
        journal.wait_at_latch("receiver")


# Only on request, because a worker with receivers never starts one task in the commit that ends another.
if os.environ.get("TEST_RECEIVERS"):
    signals.attempt_started.connect(note_signal)
    signals.attempt_ended.connect(note_signal)
    signals.attempt_ended.connect(dawdle)


def note_end(task, outcome, **_):
    journal.note(str(task.id), outcome, thread=threading.current_thread().name)
    if outcome == "lost" and os.environ.get("TEST_ENDS_NOTED") == "slowly":
        journal.wait_at_latch("receiver")


if os.environ.get("TEST_ENDS_NOTED"):
    signals.attempt_ended.connect(note_end)


@task(atomic=True)
def with_a_bad_hook() -> str:
    transaction.on_commit(lambda: 1 / 0)
    return add.enqueue(1).id


@task(atomic=True)
def ends_itself(operation: str):
    Entry.objects.create(text="undone")
    getattr(orchestrator.get(current().task_id), operation)("by itself")


@task(atomic=True, crash_retries=0)
def uses_the_engine(key: str) -> None:
    add.enqueue(1), add.using(key=key).enqueue(1)
    current().context.apply(lambda values: values.update(key=key))


@orchestrator.process
async def checks_inside_a_hold(p: orchestrator.Process, resource: str, tag: str) -> list[int]:
    async with p.hold(exclusive=resource):
        return await p.run(successor.using(queue="other"), tag)


if os.environ.get("TEST_SHARING") == "loop":
    for each in (add, job, poller, ordinary.transact):
        shared.make_async(each.definition)


@task
def talker(tag: str, lines: int = 1, then: str = "") -> None:
    for number in range(lines):
        logging.getLogger("shop").warning("line %s of %s", number, tag)
    note_start(tag)
    if then == "latch":
        journal.wait_at_latch(tag)
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if then == "raise":
        raise ValueError(tag)


shared_talker = task(name="shared talker", io_bound=True)(talker.definition.function)


@task
def failing(message: str) -> None:
    raise ValueError(message)
