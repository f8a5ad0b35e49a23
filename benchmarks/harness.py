import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil

from orchestrator.local.stack import Stack
from orchestrator.models import Ticket
from tests.support.cluster import Cluster, connect_django


@contextmanager
def servers():
    with Stack() as stack:
        stack.start_servers()
        connect_django(stack)
        yield stack


@contextmanager
def fresh_cluster(stack, **options):
    with tempfile.TemporaryDirectory() as folder, Cluster(stack, folder, **options) as cluster:
        yield cluster


def run_parts(*parts, slots=0, options=lambda part: {}):
    """Each on a fresh cluster with a scheduler and, given `slots`, a worker. True if any missed a target."""
    missed, parts = False, _chosen(parts)
    with servers() as stack:
        for part in parts:
            with fresh_cluster(stack, **options(part)) as cluster:
                cluster.scheduler()
                if slots:
                    cluster.worker(slots=slots)
                missed |= _show(part(cluster))
    return missed


def _chosen(scenarios):
    """Those that the command line names, or all."""
    by_name = {scenario.__name__: scenario for scenario in scenarios}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"No part {', '.join(sorted(unknown))}. Choose from {', '.join(by_name)}.")
    return [by_name[name] for name in sys.argv[1:] or by_name]


def seconds_for(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def wait_until_synced():
    while Ticket.objects.filter(synced=False).exists():
        time.sleep(0.2)


def cpu_clock(*programs):
    """A function that gives the CPU seconds which these and all their children have used since now."""

    def used():
        times = {}
        for parent in (psutil.Process(each.process.pid) for each in programs if each.process.poll() is None):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    times[process.pid] = sum(process.cpu_times()[:2])
        return times

    before = used()
    return lambda: sum(spent - before.get(pid, 0) for pid, spent in used().items())


def idle_cpu(cluster, seconds=10):
    """The share of one core that the whole installation uses."""
    used = cpu_clock(cluster.stack.postgresql.child, cluster.stack.redis.child, *cluster.roles)
    time.sleep(seconds)
    return used() / seconds


def megabytes(role):
    return sum(process.memory_info().rss for process in role.family()) / 2**20


def _show(rows):
    """Prints (what, value, most allowed, unit) rows, and returns whether any missed its target."""
    missed = False
    for what, value, target, unit in rows:
        missed |= value > target
        print(f"{what:<72}{value:8.2f} {unit:<3} target {target}{' MISSED' * (value > target)}", flush=True)
    return missed
