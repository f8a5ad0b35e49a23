"""A module that no `tasks` module imports."""

from orchestrator import Process, process, task


@task
def reindex() -> str:
    return "done"


@process
async def rebuild(p: Process) -> str:
    return await p.run(reindex)
