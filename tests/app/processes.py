import time
from pathlib import Path

from orchestrator import Failed, Process, Rejected, current, process, task
from tests.support import journal


@task
def step(tag: str, latch: bool = False, fail: bool = False) -> str:
    journal.note(tag, "start")
    try:
        if latch:
            journal.wait_at_latch(tag)
    finally:
        journal.note(tag, "end")
    if fail and not journal.is_open("fixed"):
        raise ValueError(tag)
    return tag


@task
def double(number: int) -> int:
    return 2 * number


@process
async def fork(p: Process, width: int) -> int:
    return sum(await p.all(p.run(double, number) for number in range(width)))


@process
async def chain(p: Process, length: int) -> int:
    return sum([await p.run(double, number) for number in range(length)])


@process
async def fork_then_step(p: Process, tags: list[str], timeout: float | None = None) -> list[str]:
    branch = step.using(timeout=timeout, crash_retries=0)
    results = await p.all((p.run(branch, tag, latch=True) for tag in tags), return_exceptions=True)
    await p.run(step, "after the join")
    return [each.reason if isinstance(each, Failed) else str(each) for each in results]


@process
async def counter(p: Process) -> int:
    total = 0

    @p.on("add")
    def add(amount: int) -> int:
        nonlocal total
        total += amount
        if amount < 0:
            raise Rejected("no negative amounts")
        if amount == 1000 and not journal.is_open("slow update"):
            journal.note("slow update", "start")
            journal.wait_at_latch("slow update")
        return total

    try:
        await p.signal("stop")
    finally:
        await p.run(step, "counter's clean-up")
    return total


@process
async def sleeper(p: Process, seconds: float) -> float:
    began = p.now()
    await p.sleep("nap", seconds)
    return (p.now() - began).total_seconds()


@process
async def holder(p: Process, resource: str, tag: str) -> None:
    async with p.hold(exclusive=resource):
        await p.run(step.using(exclusive=resource), f"{tag} 1")
        await p.signal("go")
        await p.run(step.using(exclusive=resource), f"{tag} 2")


@process
async def crossing(p: Process, held: str, wanted: str) -> str:
    async with p.hold(exclusive=held):
        await p.signal("go")
        return await p.run(step.using(exclusive=wanted), f"{held} wants {wanted}")


@process
async def order(p: Process) -> None:
    try:
        await p.run(step, "charge", latch=True)
    except BaseException:
        await p.run(step, "refund")
        raise


@process
async def spinning(p: Process) -> None:
    while True:
        try:  # noqa: SIM105
            time.sleep(600)
        except Exception:
            pass


VERSION = (Path(journal.folder()) / "version").read_text() if journal.is_deployed() else "old"


@process
async def deployed(p: Process) -> str:
    """Its code depends on a file that each program reads as it starts."""
    await p.run(step, "dump")
    if VERSION == "unguarded" or (VERSION == "guarded" and p.changed("backup")):
        await p.run(step, "backup")
    await p.run(step, "drop")
    await p.first(p.signal("go"), p.sleep("wait", 0 if VERSION == "shorter" else 7 * 86400))
    return VERSION


@task
def scribble(name: str, times: int) -> None:
    for number in range(times):
        current().process_context.apply(
            lambda values, n=number: values.update({name: n, "count": values.get("count", 0) + 1})
        )


@process
async def crowd(p: Process, writers: int, times: int) -> None:
    await p.all(p.run(scribble, f"writer {n}", times) for n in range(writers))


@process
async def shipping(p: Process) -> None:
    await p.run(step, "pack")
    await p.run(step, "ship", fail=True)


@process
async def traced(p: Process) -> str:
    from tests.app.tasks import observed

    return await p.run(observed)
