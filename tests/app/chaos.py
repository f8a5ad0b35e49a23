"""The bodies of the chaos run. They log all the while, so a killed one leaves a trace of how long it lived."""

import asyncio
import os
import signal
import time
from contextlib import suppress

from orchestrator import PollAgain, Process, Retry, current, process, task
from tests.app.models import Entry
from tests.support import journal


@task(retries=1000, backoff=0.01, crash_retries=1000)
def chaotic(tag: str, seconds: float, mischief: str, writes: bool, ballast: str = "") -> str:
    attempt = {"fence": current().fence, "child": os.getpid()}

    def work(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(0.01)
            journal.note(tag, "tick", **attempt)

    journal.note(tag, "start", **attempt)
    if writes and not (mischief == "poll" and current().number == 1):  # a poll commits
        Entry.objects.create(text=tag)
    if mischief == "subprocess" and os.fork() == 0:
        try:
            work(30)
        finally:
            os._exit(0)
    if current().number == 1:
        _misbehave(mischief)
        while mischief == "hang":
            with suppress(BaseException):
                work(30)
    work(0 if mischief == "hang" else seconds)
    journal.note(tag, "end", **attempt)
    return ballast


@task(io_bound=True, retries=1000, backoff=0.01, crash_retries=1000)
def chaotic_on_thread(tag: str, seconds: float, mischief: str, writes: bool, ballast: str = "") -> str:
    return chaotic.definition.function(tag, seconds, mischief.replace("subprocess", ""), writes, ballast)


@task(io_bound=True, retries=1000, backoff=0.01, crash_retries=1000)
async def chaotic_on_loop(tag: str, seconds: float, mischief: str, writes: bool, ballast: str = "") -> str:
    attempt = {"fence": current().fence, "child": os.getpid()}

    async def work(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            await asyncio.sleep(0.01)
            journal.note(tag, "tick", **attempt)

    journal.note(tag, "start", **attempt)
    if mischief == "subprocess":
        _ = asyncio.create_task(work(30))  # noqa: RUF006
    if current().number == 1:
        _misbehave(mischief)
        while mischief == "hang":
            with suppress(BaseException):
                await work(30)
    await work(0 if mischief == "hang" else seconds)
    journal.note(tag, "end", **attempt)
    return ballast


def _misbehave(mischief):
    if mischief == "raise":
        raise ValueError("on purpose")
    if mischief == "retry":
        raise Retry(0.05)
    if mischief == "poll":
        raise PollAgain(0.02)
    if mischief == "die":
        os.kill(os.getpid(), signal.SIGKILL)


writing = chaotic.using(atomic=True)


@process
async def chaotic_child(p: Process, tag: str) -> None:
    await p.run(writing, tag, 0, "", True)


@process
async def chaotic_process(p: Process, tag: str, width: int, held: str) -> str:
    await p.all(p.run(writing, f"{tag}.fork{n}", 0.01, "raise" if n == 2 else "", True) for n in range(width))
    async with p.hold(exclusive=held):
        await p.run(writing.using(exclusive=held), f"{tag}.held0", 0, "", True)
        await p.sleep("nap", 0.02)
        await p.run(writing, f"{tag}.held1", 0, "", True)
    await p.run(chaotic_child, f"{tag}.child")
    return (await p.first(p.signal("go"), p.sleep("never", 86400)))[1]
