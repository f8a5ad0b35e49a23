"""`make demo`: three releases of one mirror at once, on a private PostgreSQL and Redis."""

import os
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import django
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

import orchestrator
from orchestrator.cli import BUNDLED_SITE
from orchestrator.cli.local import bring_up
from orchestrator.local.stack import Stack, stack_for_this_program
from tasks import mirror

REPOS = ["celery", "django", "psycopg", "pygments", "redis"]
RELEASES = 3
screen = Console()


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = BUNDLED_SITE
    with stack_for_this_program() as stack:
        django.setup()
        screen.print("Starting PostgreSQL, Redis, a worker and a scheduler...")
        bring_up(stack, "warning")
        source, target = Path(sysconfig.get_path("purelib")), stack.folder / "mirror"
        releases = mirror.release.enqueue_many([{"source": source, "mirror": target, "only": REPOS}] * RELEASES)

        report(watch(releases, stack))
        done = [release.result() for release in releases][-1]
        screen.print(
            f"Verified the index: {done.files:,} files, {done.checked_against_publisher:,} of them "
            "against their RECORD checksums."
        )


def watch(releases: "list[orchestrator.ProcessHandle[Any]]", stack: Stack) -> dict[str, str]:
    """Show a bar for each step as it appears. Returns the steps' titles by id."""
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[state]}")
    titles, rows, busy = {}, {}, True
    with Progress(*columns, console=screen) as bars:
        while busy:
            time.sleep(0.1)
            stack.check()
            busy = any(release.state == "running" for release in releases)
            for number, release in enumerate(releases, 1):
                for step in (orchestrator.get(each.id) for each in release.steps if each.id):
                    if step.id not in rows:
                        titles[step.id] = f"#{number} {step.name.rpartition('.')[2]} {step.labels.get('repo', '')}"
                        rows[step.id] = bars.add_task(titles[step.id], state="")
                    state, waiting_for = step.state, step.waiting_for
                    done, total, _ = step.progress or (int(state == "completed"), 1, "")
                    state = f"waits for a {waiting_for}" if waiting_for else state
                    bars.update(rows[step.id], completed=done, total=total, state=state)
    return titles


def report(titles: dict[str, str]) -> None:
    """For each task, the conflicting one that ended last before it started."""
    from orchestrator.models import Task

    tasks: list[Any] = list(Task.objects.filter(id__in=titles, started_at__isnull=False).order_by("started_at"))
    table = Table("Step", "Ran from", "to", "Waited for", "Because of", title="Who waited for whom")
    for position, task in enumerate(tasks):
        rivals = [
            (earlier.finished_at, titles[str(earlier.id)], name.partition(":")[0])
            for earlier in tasks[:position]
            for name, exclusive in task.resource_modes.items()
            if name in earlier.resource_modes and (exclusive or earlier.resource_modes[name])
        ]
        times = (
            f"{(moment - tasks[0].started_at).total_seconds():.2f} s" for moment in (task.started_at, task.finished_at)
        )
        table.add_row(titles[str(task.id)], *times, *(max(rivals)[1:] if rivals else ("", "")))
    screen.print(table)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
