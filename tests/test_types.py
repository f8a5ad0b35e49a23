"""What a user's type checker sees."""

import re
import sys

from tests.support.commands import run

PROGRAM = """
from orchestrator import Process, process, task

@task(retries=1)
def add(a: int, b: int = 1) -> int:
    return a + b

@task
async def greet(name: str) -> str:
    return name

@process
async def both(p: Process, a: int) -> list[int]:
    await p.run(add, "one")  # wrong
    text: int = await p.run(greet, "a")  # wrong
    return await p.all(p.run(add, n) for n in range(a))

number: int = add.using(exclusive="a").enqueue(1, b=2).result() + add(1)
numbers: list[int] = both.enqueue(3).result()
greeting: str = greet.enqueue("a").result()
add.enqueue("one")  # wrong
add.enqueue(1, c=2)  # wrong
both.enqueue()  # wrong
add.using(retries="three")  # wrong
words: str = add.enqueue(1).result()  # wrong
"""


def test_wrong_arguments_and_results_are_caught(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    output = run(
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "--strict",
        "--cache-dir",
        tmp_path / "cache",
        tmp_path / "program.py",
    ).stdout
    expected = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", output))) == expected, output
