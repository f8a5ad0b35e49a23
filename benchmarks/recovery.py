"""How long recovery takes after each fault, and what waiting work costs meanwhile."""

import os
import signal
import time
from contextlib import contextmanager

from benchmarks.harness import megabytes, run_parts, seconds_for, wait_until_synced
from tests.app.tasks import add, job
from tests.support import journal
from tests.support.cluster import frozen, signal_each

LEASE, SWEEP = 5, 1
OUTAGE = 8
IDLE_MINUTES = 2


def killed_child(cluster):
    cluster.worker(slots=1)
    job.enqueue("a", latch=True)
    worst = 0
    for times in (1, 2):
        os.kill(journal.seen("a", times=times)["pid"], signal.SIGKILL)
        worst = max(worst, seconds_for(lambda times=times: journal.seen("a", times=times + 1)))
    yield "A child is killed: until the retry starts", worst, 2, "s"


def killed_worker(cluster):
    for what in ("the whole worker", "the main process", "the supervisor"):
        worker = cluster.worker(name="same")
        handle = job.enqueue(what, latch=True)
        journal.seen(what)
        family = worker.family()
        victims = family if "whole" in what else family[:1] if "main" in what else [worker.supervisor()]
        with frozen(victims):
            signal_each(victims, signal.SIGKILL)
        began, successor = time.monotonic(), cluster.worker(name="same")
        yield (
            f"Killed, {what}: until the retry starts",
            journal.seen(what, times=2)["at"] - began,
            LEASE + 2 * SWEEP,
            "s",
        )
        journal.open_latch(what)
        handle.result(60)
        successor.stop()


def lost_redis(cluster):
    cluster.worker()

    @contextmanager
    def restored():
        cluster.redis.save()
        with cluster.redis_killed():
            yield

    for what, fault in {
        "restarted": cluster.redis_killed,
        "restored": restored,
        "frozen": cluster.redis_frozen,
    }.items():
        with fault():
            began, spent, handles = time.monotonic(), 0, []
            while time.monotonic() < began + OUTAGE:
                spent += seconds_for(lambda handles=handles: handles.append(add.using(exclusive="A").enqueue(1)))
                time.sleep(0.1)
        yield f"Redis {what} after {OUTAGE} s: until the backlog is done", seconds_for(handles[-1].result), 5, "s"
        yield f"    {len(handles)} enqueues meanwhile, in all", spent, 2, "s"

    job.using(exclusive="A").enqueue("holder", latch=True)
    behind = add.using(exclusive="A").enqueue(1)
    journal.seen("holder"), wait_until_synced()
    cluster.redis.flushall()
    journal.open_latch("holder")
    yield "Redis flushed: until the next in line is done", seconds_for(behind.result), 5, "s"


def no_workers(cluster):
    add.enqueue_many([{"a": 1}] * 1000)
    time.sleep(60 * IDLE_MINUTES)
    lists = [key for key in cluster.redis.keys() if cluster.redis.type(key) == "list"]
    yield f"No worker for {IDLE_MINUTES} minutes: messages waiting", sum(map(cluster.redis.llen, lists)), 2, ""


def due_tomorrow(cluster):
    worker = cluster.worker()

    def latency():
        return sorted(seconds_for(lambda: add.enqueue(1).result()) for _ in range(201))[100]

    usual, memory = latency(), megabytes(worker)
    add.using(run_after=86400).enqueue_many({"a": n} for n in range(100_000))
    time.sleep(3 * SWEEP)
    yield f"100,000 due tomorrow: time for a task, against {usual * 1000:.1f} ms", latency() / usual, 2, "x"
    yield "    worker memory, against before", megabytes(worker) / memory, 1.05, "x"


def main():
    parts = killed_child, killed_worker, lost_redis, due_tomorrow, no_workers
    return run_parts(*parts, options=lambda part: {"LEASE": LEASE, "SWEEP_INTERVAL": SWEEP})
