"""What the bodies of `test_behaviour.py` do. Each scene can be played by a body on any executor."""

import _thread
import asyncio
import concurrent.futures
import logging
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial, wraps
from inspect import iscoroutinefunction

import psutil
from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import caches
from django.db import connection
from psycopg import sql

from orchestrator import Permanent, PollAgain, Retry, current, signals, task
from orchestrator.runner.current import running
from tests.app import rooms
from tests.app.models import Entry
from tests.app.shared import ask, latch
from tests.support import journal

SCENES, IN_PLACE = {}, set()


def scene(function):
    SCENES[function.__name__] = function
    return function


def in_place(function):
    """An `async def` calls it on the loop, and not through `sync_to_async`."""
    IN_PLACE.add(function)
    return scene(function)


def decorated(function):
    @wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


def play(name: str, *args):
    function = SCENES[name]
    if function in (wait, wait_beside_a_thread):
        return asyncio.run(function(*args))  # a thread that `async_to_sync` starts would outlast a stop
    return async_to_sync(function)(*args) if iscoroutinefunction(function) else function(*args)


@decorated
async def play_async(name: str, *args):
    function = SCENES[name]
    if function in IN_PLACE:
        return function(*args)
    return await (function if iscoroutinefunction(function) else sync_to_async(function))(*args)


BODIES = {
    "child": task(name="scenes.child")(play),
    "child's loop": task(name="scenes.childs_loop")(play_async),
    "thread": task(name="scenes.thread", io_bound=True)(play),
    "loop": task(name="scenes.loop", io_bound=True)(play_async),
}


class PassThrough:
    @contextmanager
    def around(self, attempt, captured):
        yield


@in_place
def pid():
    return os.getpid()


@in_place
def size_of(text):
    return len(text)


@in_place
def echo(text):
    return text


@scene
def pollute(how):
    rooms.POLLUTERS[how]()


@scene
def observe():
    return rooms.observe(False)


class Service:
    @cached_property
    def local(self):
        return threading.local()


class WithSlots:
    __slots__ = ("local",)


class WithDefaults(threading.local):
    def __init__(self):
        self.tenant = None


def _in_a_slot(holder=WithSlots()):  # noqa: B008
    if not hasattr(holder, "local"):
        holder.local = _thread._local()
    return holder.local


def _in_a_closure():
    local = threading.local()
    return lambda: local


LOCALS = {
    "a cached_property": partial(getattr, Service(), "local"),
    "a cache": cache(WithDefaults),
    "a slot": _in_a_slot,
    "a closure": _in_a_closure(),
    "a class made in a body": cache(lambda: type("Late", (threading.local,), {})()),
}


class WithADatabase(threading.local):
    def __init__(self, path, *, timeout):
        self.database = sqlite3.connect(path, timeout=timeout)


with_a_database = cache(lambda: WithADatabase(":memory:", timeout=1))


@in_place
def use_the_locals_database():
    return with_a_database().database.execute("SELECT 1").fetchone()[0]


class Throttled(Retry):
    def __init__(self):
        Exception.__init__(self)


@in_place
def raise_own_retry():
    raise Throttled


@scene
def descriptors_left_by_threads():
    before, threads = psutil.Process().num_fds(), [threading.Thread(target=int) for _ in range(100)]
    for thread in threads:
        thread.start()
        thread.join()
    return psutil.Process().num_fds() - before


@scene
async def wait_beside_a_thread(tag, whose):
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    if whose == "a library's":
        left.append(BatchSpanProcessor(SpanExporter()))
    else:
        threading.Thread(target=time.sleep, args=[600], name="the-bodys-own", daemon=True).start()
    await wait(tag)


kept_pool = cache(partial(multiprocessing.get_context("spawn").Pool, 1))


@scene
async def use_a_kept_pool(tag):
    workers = [await asyncio.to_thread(kept_pool().apply, os.getpid)]
    journal.note(tag, "start", subprocess=workers[0])
    await latch(tag)
    return workers[0] == await asyncio.to_thread(kept_pool().apply, os.getpid)


@scene
def detach(tag):
    os.system(f"sleep 600 & echo $! > {journal.folder()}/detached")
    journal.note(tag, "start", subprocess=int((journal.folder() / "detached").read_text()))
    journal.wait_at_latch(tag)


@in_place
def count_zombies():
    left.append(subprocess.Popen(["sleep", "600"]))
    return sum(each.status() == psutil.STATUS_ZOMBIE for each in psutil.Process().children())


@in_place
def mark_the_cache():
    was_marked, caches["default"].is_marked = hasattr(caches["default"], "is_marked"), True
    return was_marked


@scene
async def drop_the_task_factory():
    asyncio.get_running_loop().set_task_factory(None)


signals.child_started.connect(lambda **_: caches["default"], weak=False)


@scene
def swap_tenant(behind, tenant):
    local = LOCALS[behind]()
    before, local.tenant = getattr(local, "tenant", None), tenant
    return before


@in_place
def swap_tenant_in_place(behind, tenant):
    return swap_tenant(behind, tenant)


class Empty(Exception):
    def __len__(self):
        return 0


class Touchy(Exception):
    __hash__ = None

    def __bool__(self):
        return False

    def __eq__(self, other):
        raise TypeError


@dataclass(frozen=True)
class Frozen(Exception):
    pass


class EmptyPermanent(Empty, Permanent):
    pass


EXCEPTIONS = (
    Empty, EmptyPermanent, Touchy, Frozen, StopAsyncIteration, GeneratorExit, SystemExit, KeyboardInterrupt,
    asyncio.CancelledError, concurrent.futures.InvalidStateError, concurrent.futures.CancelledError, TimeoutError,
)  # fmt: skip


@in_place
def throw(index):
    raise EXCEPTIONS[index]


@task(atomic=True)
async def writes_and_throws(index: int) -> None:
    await Entry.objects.acreate(text="undone")
    throw(index)


@in_place
def ask_again(how, after):
    if current().number == 1:
        raise {"poll": PollAgain, "retry": Retry}[how](after)


@scene
async def raise_group(kind):
    async def one():
        raise {"permanent": Permanent(), "poll": PollAgain(0)}[kind]

    if current().number == 1:
        async with asyncio.TaskGroup() as group:
            group.create_task(one())


@scene
def ask_threads():
    return rooms.ask_threads.definition.function()


@scene
def leave_thread(tag, how):
    rooms.leave_thread.definition.function(tag, how)


@scene
def query_from_threads():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        return [each.submit(ask, "SELECT pg_backend_pid()").result() for each in (pool, rooms.POOL)]


SPELLINGS = {
    "a parameter": lambda value: ask("SELECT set_config('app.tenant', %s, false)", value),
    "two parameters": lambda value: ask("SELECT set_config(%s, %s, false)", "app.tenant", value),
    "beside a column": lambda value: ask("select 1, pg_catalog.SET_CONFIG ( 'App.Tenant', %s, false)", value),
    "a comment": lambda value: ask(f"/* a; b */ -- c\n set session app.tenant to '{value}'"),
    "a second statement": lambda value: ask(f"SELECT 1; SET app.tenant = '{value}'"),
    "quotes": lambda value: ask(sql.SQL("SET {} = {}").format(sql.Identifier("app", "tenant"), value)),
    "a computed name": lambda value: ask("SELECT set_config('app' || '.tenant', %s, false)", value),
    "a block": lambda value: ask(f"DO $$ BEGIN EXECUTE 'SE' || 'T app.tenant = {value}'; END $$"),
    "callproc": lambda value: connection.cursor().callproc("set_config", ["app.tenant", value, False]) and None,
}


@scene
async def visit_tenants(spelling, count):
    """Gives the tenants that it did not find again, and how many settings it carries from connection to connection."""
    missed = []
    for tenant in (f"tenant{number}" for number in range(count)):
        await sync_to_async(SPELLINGS[spelling])(tenant)
        if await sync_to_async(ask)("SELECT current_setting('app.tenant', true)") != tenant:
            missed.append(tenant)
    sessions = getattr(running.get().executor, "sessions", None) or ()
    return [missed, sum(len(each._settings) for each in sessions)]


@scene
async def iterate_and_resolve(tag):
    async for _ in Entry.objects.aiterator(chunk_size=1):
        journal.note(tag, "start")
        await latch("all")
        await asyncio.get_running_loop().getaddrinfo("localhost", 80)


@scene
async def query_aside(tag):
    journal.note(tag, "start")
    return await asyncio.to_thread(Entry.objects.count)


@scene
async def wait(tag, until=""):
    journal.note(tag, "start")
    await latch(until or tag)


@scene
async def wait_with(tag, ballast):
    await wait(tag, "all")
    return len(ballast)


@task(io_bound=True, timeout=0.1)
def hangs() -> None:
    time.sleep(600)


@scene
async def spawn(tag, how):
    if how == "asyncio":
        started = (await asyncio.create_subprocess_exec("sleep", "600")).pid
    elif how == "posix_spawn":
        started = os.posix_spawnp("sleep", ["sleep", "600"], {})
    elif how == "a thread":
        started = (await asyncio.to_thread(subprocess.Popen, ["sleep", "600"], env={})).pid
    else:
        shell = await asyncio.create_subprocess_shell("setsid sleep 600 >/dev/null & echo $!", stdout=subprocess.PIPE)
        started = int((await shell.communicate())[0])
    journal.note(tag, "start", subprocess=started)
    await latch(tag)


@in_place
def is_alive(tag):
    return journal.is_alive(journal.seen(tag)["subprocess"])


@scene
def run_a_program():
    print(f"printed by {current().task_id}")
    code = "import sys; print(repr(sys.stdin.read()), sys.stdin.isatty())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@scene
def sleep_in_postgresql(tag):
    journal.note(tag, "start")
    ask(f"SELECT pg_sleep(600), '{tag}'")


@scene
def count_statements(tag):
    return ask(
        "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE %s", f"SELECT pg_sleep%{tag}'"
    )


@scene
async def leave_a_task(tag):
    async def upkeep():
        try:
            await asyncio.sleep(600)
        finally:
            journal.note(tag, "canceled")

    left.append(asyncio.create_task(upkeep(), name="pool-upkeep"))
    await asyncio.sleep(0)


@in_place
def log_and_fail(message):
    logging.getLogger("behaviour").warning(message)
    raise ValueError(message)


@in_place
def loaded_here():
    from tests.support.loaded_project import LOADED_IN

    return os.getpid() == LOADED_IN


@in_place
def make_a_span(name):
    from opentelemetry import trace

    trace.get_tracer("tests").start_span(name).end()


left, pools = [], []


@scene
async def use_the_pool():
    """Each use kills its own connection, so the next works only if the pool's upkeep has lived to reconnect."""
    async with pools[0].connection(timeout=30) as pooled:
        backend = pooled.info.backend_pid
        with suppress(Exception):
            await pooled.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return backend


async def open_the_pool(**_):
    from psycopg_pool import AsyncConnectionPool

    pools.append(AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=1, open=False))
    await pools[0].open()


if os.environ.get("TEST_ASYNC_POOL"):
    signals.child_started.connect(open_the_pool)
