"""Real workers and schedulers on the tests' own servers, and the faults that can befall them."""

import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import dj_database_url
import psutil
from django.apps import apps
from django.core.management import call_command
from django.db import connection, connections
from django.test import override_settings
from redis import Redis

from orchestrator.local.child import Child
from orchestrator.models import Claim, Holding, Ticket
from orchestrator.store.redis_link import link
from tests.support import journal
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


def connect_django(stack):
    """Point this program at the stack's servers, and make the tables."""
    connections.close_all()
    parsed = dj_database_url.parse(stack.postgresql.url)
    connection.settings_dict.update({name: parsed[name] for name in ("NAME", "USER", "PASSWORD", "HOST", "PORT")})
    override_settings(
        ORCHESTRATOR={
            "REDIS_URL": stack.redis.url,
            "ENCRYPTION_KEYS": os.environ.get("ORCHESTRATOR_ENCRYPTION_KEYS", []),
        }
    ).enable()
    call_command("migrate", verbosity=0)


def wipe(stack):
    models = [
        model
        for label in ("orchestrator", "app")
        for model in apps.get_app_config(label).get_models()
        if not model._meta.proxy
    ]
    with connection.cursor() as cursor:
        cursor.execute("; ".join(f"DELETE FROM {model._meta.db_table}" for model in models))
    with Redis.from_url(stack.redis.url) as client:
        client.flushall()
    eventually(lambda: link().tolerate(link().client.ping))


class Role(Child):
    def output(self):
        return self.log.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            main = psutil.Process(self.process.pid)
            return [main, *main.children(recursive=True)]
        return []

    def supervisor(self):
        """The child that leads a group and has the last-resort shell under it."""

        def find():
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.Error):
                    if any("while read" in " ".join(each.cmdline()) for each in child.children()):
                        return child
            return None

        return eventually(find, "the supervisor")

    def kill_all(self):
        signal_each(self.family(), signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def frozen(self):
        with frozen(self.family()):
            yield


def signal_each(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def frozen(processes):
    signal_each(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_each(processes, signal.SIGCONT)


class Cluster:
    def __init__(self, stack, folder, **options):
        self.stack = stack
        self.folder = Path(folder)
        self.options = options
        self.variables = {}
        self.roles = []
        self.working_folder = ROOT
        self.redis = Redis.from_url(stack.redis.url, decode_responses=True)
        os.environ[journal.VARIABLE] = str(folder)

    def __enter__(self):
        wipe(self.stack)
        return self

    def __exit__(self, *_):
        for role in self.roles:
            role.kill_all()
        self.redis.close()
        connections.close_all()
        wipe(self.stack)

    def environment(self, **more):
        options = {f"ORCHESTRATOR_{name}": str(value) for name, value in self.options.items()}
        own = {"DJANGO_SETTINGS_MODULE": "tests.settings", "PYTHONPATH": str(ROOT)}
        return {**os.environ, **self.stack.environment, **options, **self.variables, **own, **more}

    def start(self, role, *arguments, **environment):
        log = self.folder / f"{role}-{len(self.roles)}.log"
        command = [sys.executable, "-m", "orchestrator", role, *arguments]
        self.roles.append(
            Role(role, command, log, signal.SIGKILL, env=self.environment(**environment), cwd=self.working_folder)
        )
        return self.roles[-1]

    def worker(self, slots=2, queues="default", name=None, wait=True, options=(), **environment):
        name = f"{name or f'worker{len(self.roles)}'}@test"
        worker = self.start("worker", "-c", str(slots), "-Q", queues, "-n", name, *map(str, options), **environment)
        if wait:
            self.wait_until_up()
        return worker

    def wait_until_up(self):
        """All of them: a role that meets a fault while it starts exits, and nothing here would restart it."""
        for role in self.roles:
            if role.name in ("worker", "scheduler") and role.process.returncode is None:
                role.wait_until(lambda role=role: " ready." in role.output())

    def scheduler(self, **environment):
        return self.start("scheduler", **environment)

    def logs(self):
        return "\n".join(f"--- {role.log.name}\n{role.output()[-6000:]}" for role in self.roles)

    def restart_postgresql(self, how=signal.SIGINT, meanwhile=lambda: None):
        """SIGINT is a fast shutdown, and SIGQUIT as good as a crash."""
        self.stack.postgresql.child.process.send_signal(how)
        self.stack.postgresql.child.process.wait()
        try:
            meanwhile()
        finally:
            self.stack.postgresql.start()
            connections.close_all()

    @contextmanager
    def redis_killed(self):
        """It comes back with the last snapshot, if one was saved."""
        self.stack.redis.child.process.kill()
        self.stack.redis.child.process.wait()
        try:
            yield
        finally:
            self.stack.redis.start()
            (self.stack.redis.folder / "dump.rdb").unlink(missing_ok=True)

    def redis_frozen(self):
        return frozen([psutil.Process(self.stack.redis.child.process.pid)])

    def leftovers(self):
        """Whatever is still in the line, on either side. Empty once all work has ended."""
        rows = [row for model in (Ticket, Claim, Holding) for row in model.objects.all()]
        keys = self.redis.keys(f"{link().prefix}gate:*")
        return rows + [key for key in keys if not key.endswith((":mark", ":queues", ":arrivals"))]
