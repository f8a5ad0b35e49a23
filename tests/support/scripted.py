"""Processes whose code a test writes on the spot, and can change while they run."""

from orchestrator import Permanent, Process, process, task

ran = []
broken = set()
code = {}


@task
def do(tag: str, note: object = None) -> str:
    ran.append(tag)
    if tag in broken:
        raise Permanent(f"{tag} is broken")
    return tag


@task
def other(tag: str) -> str:
    ran.append(f"other {tag}")
    return tag


@process
async def scripted(p: Process, name: str = "main", argument: object = None) -> object:
    return await (code[name](p) if argument is None else code[name](p, argument))


def slow(seconds, **options):
    return do.using(run_after=seconds, **options)


def start(function, name="main", **options):
    code[name] = function
    return scripted.using(**options).enqueue(name)


def deploy(function, name="main"):
    code[name] = function


def states(handle):
    return [(step.name.rpartition(".")[2], step.state) for step in handle.steps]
