"""Does a task on one hot resource cost more in a longer line, beside a long history, or after ten busy minutes?"""

import time
from statistics import median

from django.db import connection

from benchmarks.filling import copy_finished_task, vacuum
from benchmarks.harness import cpu_clock, megabytes, run_parts, seconds_for
from orchestrator.models import Attempt, Claim, Holding, Task, Ticket
from tests.app.tasks import add

BATCH = 1000
FINISHED = 1_000_000
SOAK_MINUTES = 10
RETENTION = 30  # without one, the history grows by design


def cost(count=BATCH):
    def run():
        add.using(exclusive="hot").enqueue_many([{"a": 1}] * count)[-1].result()

    return seconds_for(run) / count


def usual_cost():
    return median(cost() for _ in range(5))


def table_megabytes(*models):
    with connection.cursor() as cursor:
        tables = [model._meta.db_table for model in models]
        cursor.execute("SELECT sum(pg_total_relation_size(name)) FROM unnest(%s::text[]) name", [tables])
        return float(cursor.fetchone()[0]) / 2**20


def cpu(cluster):
    """Has no target: it shows which server a larger installation would outgrow first."""
    count, stack = 10 * BATCH, cluster.stack
    programs = {"PostgreSQL": [stack.postgresql.child], "Redis": [stack.redis.child], "our roles": cluster.roles}
    clocks = {name: cpu_clock(*each) for name, each in programs.items()}
    for handle in [add.using(exclusive=f"r{n % 50}").enqueue(n) for n in range(count)][-50:]:
        handle.result()
    print("CPU for a task:", ", ".join(f"{name} {used() / count * 1000:.2f} ms" for name, used in clocks.items()))
    return []


def size(cluster):
    usual = usual_cost()
    yield f"A line of {10 * BATCH:,}, against {usual * 1000:.1f} ms at {BATCH:,}", cost(10 * BATCH) / usual, 1.5, "x"


def history(cluster):
    usual, done = usual_cost(), add.enqueue(1)
    done.result()
    copy_finished_task(done, FINISHED), vacuum()
    yield f"Beside {FINISHED:,} finished, against {usual * 1000:.1f} ms", usual_cost() / usual, 1.5, "x"


def soak(cluster):
    minutes = []
    for minute in range(1, SOAK_MINUTES + 1):
        end, costs = time.monotonic() + 60, []
        while time.monotonic() < end:
            costs.append(cost())
        memory = sum(map(megabytes, cluster.roles))
        now = median(costs), memory, table_megabytes(Ticket, Claim, Holding), table_megabytes(Task, Attempt)
        minutes.append(now)
        print(f"minute {minute}: {now[0] * 1000:.2f} ms, memory %.0f MB, lines %.1f MB, history %.1f MB" % now[1:])
    first, middle, last = minutes[0], minutes[SOAK_MINUTES // 2 - 1], minutes[-1]
    yield f"The last minute of the soak, against {first[0] * 1000:.1f} ms in the first", last[0] / first[0], 1.5, "x"
    yield "    memory of worker and scheduler, against half-way", last[1] / middle[1], 1.05, "x"
    yield "    tables of the lines, against half-way", last[2] / middle[2], 1.25, "x"
    yield "    tables of the history, against half-way", last[3] / middle[3], 1.25, "x"


def main():
    parts = soak, cpu, size, history  # the soak first, or it would live in the room that the others left in the tables
    return run_parts(*parts, slots=4, options=lambda part: {"RETENTION": RETENTION} if part is soak else {})
