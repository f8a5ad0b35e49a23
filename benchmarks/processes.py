"""How the cost of processes grows with their length, width and number, and how promptly they wake."""

import time
from statistics import median, quantiles

from benchmarks.filling import copy_sleeping_process, vacuum
from benchmarks.harness import idle_cpu, megabytes, run_parts, seconds_for
from orchestrator.models import Message, Process, Step
from tests.app.processes import chain, counter, fork, sleeper
from tests.app.tasks import job
from tests.support import journal

SLEEPERS = 100_000
SLOTS = 4


def growth(cluster):
    for what, declared in (("step of a chain", chain), ("branch of a fork", fork)):

        def cost(size, declared=declared):
            return seconds_for(declared.enqueue(size).result) / size

        before, large, after = [cost(1000), cost(1000)], cost(10_000), [cost(1000), cost(1000)]
        small = median(before + after)
        yield f"A {what} of 10,000, against {small * 1000:.1f} ms at 1,000", large / small, 1.5, "x"


def sleeping(cluster):
    def put_to_sleep(count):
        sleeper.enqueue_many([{"seconds": 7 * 86400}] * count)
        while Process.objects.filter(state="running", position=0).exists():
            time.sleep(1)

    put_to_sleep(SLEEPERS // 5)  # a child's memory settles after a few thousand decisions
    memory, cpu = sum(map(megabytes, cluster.roles)), idle_cpu(cluster)
    put_to_sleep(SLEEPERS // 5)
    copy_sleeping_process(Process.objects.first(), SLEEPERS - SLEEPERS // 5)
    vacuum()
    yield (
        f"{SLEEPERS:,} more asleep: memory of worker and scheduler, against before",
        sum(map(megabytes, cluster.roles)) / memory,
        1.05,
        "x",
    )
    yield f"    idle CPU, beyond the {cpu:.1%} of one core before", 100 * (idle_cpu(cluster) - cpu), 1, "%"


def timers(cluster):
    for handle in sleeper.enqueue_many({"seconds": 2 + n / 40} for n in range(200)):
        handle.result()
    delivered = dict(Message.objects.filter(kind="outcome").values_list("step", "delivered_at"))
    late = [(delivered[id] - due).total_seconds() * 1000 for id, due in Step.objects.values_list("id", "due_at")]
    yield f"200 timers: the latest, with a median of {median(late):.0f} ms", max(late), 250, "ms"
    yield "    fired early", sum(each < 0 for each in late), 0, ""


def updates(cluster):
    job.enqueue_many([{"tag": "busy", "latch": True}] * SLOTS)
    journal.seen("busy", times=SLOTS)
    handle = counter.enqueue()
    times = [1000 * seconds_for(lambda: handle.update("add", 1)) for _ in range(200)]
    yield (
        f"An update while every slot is busy: 95th percentile, median {median(times):.0f} ms",
        quantiles(times, n=20)[-1],
        100,
        "ms",
    )


def main():
    return run_parts(timers, updates, growth, sleeping, slots=SLOTS)
