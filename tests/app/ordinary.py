"""Bodies that do what plain scripts do."""

import asyncio
import ctypes
import functools
import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import httpx
from django.db import IntegrityError, connection, transaction
from pydantic import BaseModel

from orchestrator import Permanent, PollAgain, Process, current, process, task
from tests.app.models import Entry
from tests.support import journal

CLIENT = httpx.AsyncClient(trust_env=False, verify=False)
leaked = []


def count_entries(_):
    return Entry.objects.count()


@functools.cache
def kept_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


@task
def in_processes(how: str) -> list[int]:
    if how == "kept pool":
        return list(kept_pool().map(abs, [-1, -2]))
    if how == "orm":
        before = Entry.objects.count()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert set(pool.map(count_entries, range(20))) == {before} == {Entry.objects.count()}
        return [1, 2]
    kind, method = how.split()
    context = multiprocessing.get_context(method)
    with context.Pool(2) if kind == "pool" else ProcessPoolExecutor(2, context) as pool:
        return list(pool.map(abs, [-1, -2]))


@task
def terminate_at_once(count: int) -> set[int]:
    """As a Pool does to a worker that has had no turn yet."""
    forks = [multiprocessing.get_context("fork").Process(target=time.sleep, args=[5]) for _ in range(count)]
    for fork in forks:
        fork.start()
        fork.terminate()
    for fork in forks:
        fork.join()
    return {fork.exitcode for fork in forks}


@task
def sleep_in_processes(tag: str) -> None:
    pool = multiprocessing.Pool(2)
    journal.note(tag, "start", subprocesses=[each.pid for each in multiprocessing.active_children()])
    pool.map(time.sleep, [600, 600])


@task
async def fetch(url: str) -> str:
    return (await CLIENT.get(url)).text


@task
async def leave_on_the_loop(tag: str, how: str) -> None:
    async def background():
        try:
            await asyncio.sleep(600)
        finally:
            await Entry.objects.acreate(text=tag)

    async def stubborn():
        while True:
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                journal.note(tag, "swallowed")

    if how == "timer":
        asyncio.get_running_loop().call_later(0.2, journal.note, tag, "fired")
    elif how == "thread":
        leaked.append(asyncio.create_task(asyncio.to_thread(lambda: (time.sleep(0.2), journal.note(tag, "end")))))
    else:
        leaked.append(asyncio.create_task(background() if how == "task" else stubborn()))
    await asyncio.sleep(0.01)


@task
async def nap(seconds: float) -> int:
    await asyncio.sleep(seconds)
    return os.getpid()


@task
async def own_the_loop() -> int:
    """As a script's main coroutine may."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, print)
    return len(asyncio.all_tasks())


@task
def subprocess_state() -> dict:
    status = subprocess.check_output(["cat", "/proc/self/status"], text=True)
    masks = {line[:6]: int(line[7:], 16) for line in status.splitlines() if line.startswith(("SigIgn", "SigBlk"))}
    terminal = subprocess.run("stty -echo </dev/tty", shell=True, capture_output=True).returncode == 0
    return {**masks, "terminal": terminal, "input": subprocess.check_output("cat", text=True)}


@task
def say(text: str, how: str) -> None:
    if how == "C":
        ctypes.CDLL(None).puts(text.encode())
    else:
        print(text, end="" if how == "no newline" else "\n")
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)


@task
def leak(megabytes: int) -> int:
    leaked.append(b"x" * megabytes * 2**20)
    return os.getpid()


@task
async def raise_in_group(kinds: list[str]) -> int:
    async def fail(kind):
        raise {"permanent": Permanent("never"), "poll": PollAgain(0), "error": ValueError("again")}[kind]

    async def inner(kind):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(kind))

    if current().number < 3:
        async with asyncio.TaskGroup() as group:
            for kind in kinds:
                group.create_task(inner(kind))
    return current().number


def showing_the_call(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **{**kwargs, "seen": [[*args[isinstance(args and args[0], Process) :]], kwargs]})

    return wrapper


@task
@showing_the_call
def wrapped(tenant_id: int, note: str = "", *rest: int, seen=None):
    return seen


@task
@showing_the_call
async def wrapped_async(tenant_id: int, note: str = "", *rest: int, seen=None):
    await asyncio.sleep(0)
    return current() and seen


@process
@showing_the_call
async def wrapped_process(p: Process, tenant_id: int, note: str = "", *rest: int, seen=None):
    if note == "restart":
        p.restart(tenant_id=tenant_id)
    return seen


class Meeting(BaseModel, frozen=True):
    at: datetime


@task
def next_day(at: datetime, meetings: list[Meeting]) -> list[datetime]:
    return [each + timedelta(days=1) for each in (at, *(meeting.at for meeting in meetings))]


@process
async def two_days_on(p: Process, at: datetime) -> datetime:
    (later,) = await p.run(next_day, p.once("at", lambda: at), [])
    return later + timedelta(days=1)


@task
def transact(how: str) -> None:
    def write(text, **more):
        Entry.objects.create(text=text, **more)

    match how:
        case "durable":
            with transaction.atomic(durable=True):
                write("durable")
        case "hooks":
            transaction.on_commit(lambda: write("at once"))
            with transaction.atomic():
                transaction.on_commit(lambda: write("after the block"))
                write("in the block")
        case "caught error":
            with suppress(IntegrityError):
                write(None)
        case "lock outside a transaction":
            list(Entry.objects.select_for_update())
        case "deferred constraint":
            write("dangling", previous_id=-1)
        case "left open":
            transaction.atomic().__enter__()
        case "close":
            write("before")
            connection.close()
    write("last")
