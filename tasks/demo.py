"""`make demo`: mirrors some of the packages installed here, on a private PostgreSQL and Redis."""

import os
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import django
from django.db import transaction
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from orchestrator.cli import BUNDLED_SITE
from orchestrator.cli.local import bring_up
from orchestrator.local.stack import Stack, stack_for_this_program
from tasks import mirror

if TYPE_CHECKING:
    from orchestrator import TaskHandle

REPOS = ("django", "celery", "pygments", "redis", "psycopg")
ROUNDS = 3
screen = Console()


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = BUNDLED_SITE
    with stack_for_this_program() as stack:
        django.setup()
        screen.print("Starting PostgreSQL, Redis, a worker and a scheduler...")
        bring_up(stack, "warning")
        source, target = Path(sysconfig.get_path("purelib")), stack.folder / "mirror"

        with transaction.atomic():
            jobs: dict[str, TaskHandle[Any]] = {
                f"sync {repo} #{round}": mirror.sync.enqueue(source, target, repo)
                for round in range(1, ROUNDS + 1)
                for repo in REPOS
            }
            jobs["publish"] = mirror.publish.enqueue(target)
            jobs["verify"] = mirror.verify.enqueue(source, target)

        watch(jobs, stack)
        report(jobs)
        indexed, published = jobs["publish"].result(), jobs["verify"].result()
        screen.print(f"Verified the index: {indexed:,} files, {published:,} of them against their RECORD checksums.")


def watch(jobs: "dict[str, TaskHandle[Any]]", stack: Stack) -> None:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[state]}")
    with Progress(*columns, console=screen) as bars:
        rows = {bars.add_task(title, total=None, state=""): handle for title, handle in jobs.items()}
        while rows:
            stack.check()
            for row, handle in list(rows.items()):
                state, waiting_for = handle.state, handle.waiting_for
                done, total, _ = handle.progress or (0, None, "")
                bars.update(
                    row, completed=done, total=total, state=f"waits for a {waiting_for}" if waiting_for else state
                )
                if state in ("completed", "failed", "canceled"):
                    bars.update(row, total=total or 1, completed=done or 1)
                    del rows[row]
            time.sleep(0.1)


def report(jobs: "dict[str, TaskHandle[Any]]") -> None:
    """Who waited for whom: for each task, the conflicting one that ended last before it started."""
    from orchestrator.models import Task

    titles = {handle.id: title for title, handle in jobs.items()}
    tasks: list[Any] = list(Task.objects.filter(id__in=titles).order_by("id"))
    zero = min(task.started_at for task in tasks)
    table = Table("Task", "Ran from", "to", "Waited for", "Because of", title="Who waited for whom")
    for position, task in enumerate(tasks):
        rivals = [
            (earlier.finished_at, titles[str(earlier.id)], name.partition(":")[0])
            for earlier in tasks[:position]
            for name, exclusive in task.resource_modes.items()
            if name in earlier.resource_modes and (exclusive or earlier.resource_modes[name])
        ]
        times = (f"{(moment - zero).total_seconds():.2f} s" for moment in (task.started_at, task.finished_at))
        table.add_row(titles[str(task.id)], *times, *(max(rivals)[1:] if rivals else ("", "")))
    screen.print(table)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
