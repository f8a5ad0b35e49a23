"""The faults. Each undoes itself, so the run can go on."""

import signal
import time
from contextlib import suppress

import psutil
from django.db import Error

from orchestrator import InvalidState, get
from orchestrator.models import Task
from tests.support import server_faults
from tests.support.builds import migrate_with
from tests.support.cluster import frozen, signal_each
from tests.support.proxy import DatabaseProxy

LEASE = 3


class Faults:
    def __init__(self, cluster, rng, move_clock, enqueueing, storage):
        cluster.options.update(LEASE=LEASE, SWEEP_INTERVAL=0.5, STOP_GRACE=0.3)
        self.cluster, self.rng, self.move_clock, self.enqueueing = cluster, rng, move_clock, enqueueing
        self.storage = storage
        self.lapses, self.canceled, self.told_to_stop = [], set(), []
        self.proxy = DatabaseProxy(cluster.stack.postgresql)
        self.workers, self.schedulers = [None] * 3, [None] * 2
        self.restart_the_dead()

    def restart_the_dead(self):
        """As a service manager would, and under the same names."""
        for index, worker in enumerate(self.workers):
            if worker is None or worker.process.poll() is not None:
                route = {"DATABASE_URL": self.proxy.url} if index == 0 else {}
                self.workers[index] = self.cluster.worker(slots=3, name=f"chaos{index}", wait=False, **route)
        for index, scheduler in enumerate(self.schedulers):
            if scheduler is None or scheduler.process.poll() is not None:
                route = {"DATABASE_URL": self.proxy.url} if index == 0 else {}
                self.schedulers[index] = self.cluster.scheduler(**route)

    def a_worker(self):
        while not (
            ready := [
                each for each in self.workers if each and each.process.poll() is None and " ready" in each.output()
            ]
        ):
            self.restart_the_dead()
            time.sleep(0.1)
        return self.rng.choice(ready)

    def tell_a_worker(self, number):
        """Its replacement starts at once, as in a rolling deploy."""
        worker = self.a_worker()
        worker.signal(number)
        self.told_to_stop.append(worker)
        self.workers[self.workers.index(worker)] = None

    def upgrade(self, build):
        """From now on, whatever is restarted has the new build. The producer keeps the old one."""
        migration = migrate_with(build, self.cluster)
        assert migration.returncode == 0, migration.stderr
        self.cluster.working_folder = build
        self.drain_worker()

    def kill_child(self):
        worker = self.a_worker()
        children = set(psutil.Process(worker.process.pid).children()) - {worker.supervisor()}
        signal_each(self.rng.sample(sorted(children, key=lambda each: each.pid), min(2, len(children))), signal.SIGKILL)

    def kill_worker(self):
        self.a_worker().kill_all()

    def kill_main_process(self):
        self.a_worker().stop()

    def kill_supervisor(self):
        worker = self.a_worker()
        worker.supervisor().kill()
        worker.process.wait(60)

    def drain_worker(self):
        self.tell_a_worker(signal.SIGTERM)

    def force_worker_to_stop(self):
        self.tell_a_worker(signal.SIGQUIT)

    def kill_scheduler(self):
        self.rng.choice(self.schedulers).kill_all()

    def freeze_worker_past_its_lease(self):
        family = self.a_worker().family()
        with frozen(family):
            began = time.monotonic()
            time.sleep(LEASE + 1)
        self.lapses.append(({each.pid for each in family}, began, time.monotonic()))

    def cut_worker_off_from_postgresql(self):
        with self.proxy.cut():
            time.sleep(self.rng.choice([0.5, LEASE + 1]))

    def mute_the_proxy(self):
        self.proxy.mute()
        time.sleep(self.rng.uniform(0.2, 2))

    def hang_the_storage(self):
        with self.storage.hanging(*self.rng.sample(["save", "open", "delete", "listdir"], self.rng.randint(2, 4))):
            time.sleep(self.rng.choice([1, 7]))

    def flush_redis(self):
        self.cluster.redis.flushall()

    def restart_redis(self):
        with self.cluster.redis_killed():
            time.sleep(self.rng.random())

    def restore_redis(self):
        self.cluster.redis.save()
        time.sleep(self.rng.uniform(0.3, 1.5))
        self.restart_redis()

    def freeze_redis(self):
        with self.cluster.redis_frozen():
            time.sleep(self.rng.uniform(0.2, 4))

    def restart_postgresql(self):
        self.cluster.restart_postgresql(signal.SIGINT)

    def crash_postgresql(self):
        self.cluster.restart_postgresql(signal.SIGQUIT)

    def make_postgresql_read_only(self):
        with server_faults.server_setting(self.cluster.stack, "default_transaction_read_only", "on"):
            time.sleep(self.rng.uniform(0.2, 2))

    def make_postgresql_serializable(self):
        with server_faults.server_setting(self.cluster.stack, "default_transaction_isolation", "serializable"):
            time.sleep(self.rng.uniform(0.5, 2))

    def move_clock_ahead(self):
        self.move_clock(120)

    def lose_an_answer(self):
        self.proxy.lose_answer(self.rng.choice([b'"job"', b'"left"', b"C\0\0\0\x0bCOMMIT"])).wait(1)

    def fill_redis(self):
        with server_faults.redis_capped(self.cluster.redis, self.rng.choice([-100_000, 20_000])):
            time.sleep(self.rng.uniform(0.5, 2))

    def restore_postgresql(self):
        self._go_back(server_faults.dump)

    def fail_over_to_a_lagging_replica(self):
        self._go_back(server_faults.replica)

    def _go_back(self, backup):
        """Starts and finishes are lost. Enqueues wait, since the checker could not tell their loss from a fault."""
        with self.enqueueing:
            go_back = backup(self.cluster)
            time.sleep(self.rng.uniform(0.1, 0.8))
            go_back()

    def cancel_running_tasks(self):
        for id in Task.objects.filter(state="running", parent=None).values_list("id", flat=True)[:4]:
            with suppress(InvalidState, Error):
                get(id).cancel()
                self.canceled.add(str(id))

    KINDS = (
        kill_child, kill_worker, kill_main_process, kill_supervisor, drain_worker, force_worker_to_stop,
        kill_scheduler, freeze_worker_past_its_lease, cut_worker_off_from_postgresql, flush_redis, restart_redis,
        restore_redis, freeze_redis, restart_postgresql, crash_postgresql, cancel_running_tasks,
        make_postgresql_read_only, make_postgresql_serializable, move_clock_ahead, lose_an_answer, fill_redis,
        restore_postgresql, fail_over_to_a_lagging_replica, mute_the_proxy, hang_the_storage,
    )  # fmt: skip
