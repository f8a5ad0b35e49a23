"""The commands that each run one part of a deployment."""

import os
import socket
import sys
import sysconfig
from argparse import Namespace
from typing import TYPE_CHECKING

from django.core.management import call_command
from django.db import connections
from django.db.migrations.executor import MigrationExecutor

from orchestrator.cli.ports import require_free
from orchestrator.cli.terminal import Refusal, start_logging
from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.store import database, functions
from orchestrator.worker.plan import Plan

if TYPE_CHECKING:
    from orchestrator.worker.celery.parts import Parts


def migrate(arguments: Namespace) -> None:
    """In a host project, only our own app."""
    start_logging("warning")
    database.wait_for_the_server()
    apps = [] if registry.is_bundled_site() else ["orchestrator"]
    call_command("migrate", *apps, database=settings().database, interactive=False)


def worker(arguments: Namespace) -> int:
    from orchestrator.worker.celery.pool import run_worker

    name, queues = _at_this_host(arguments.name or f"worker-{os.getpid()}"), arguments.queues or registry.queues()
    slots = arguments.concurrency, arguments.io_slots, arguments.io_threads
    plan = Plan(name, list(queues), *slots, arguments.max_tasks_per_child, arguments.max_memory_per_child)
    return run_worker(_parts_of(plan, arguments))


def scheduler(arguments: Namespace) -> int:
    from orchestrator.worker.celery.scheduler import CHILDREN, run_scheduler

    return run_scheduler(_parts_of(Plan(_at_this_host(f"scheduler-{os.getpid()}"), [], CHILDREN), arguments))


def web(arguments: Namespace) -> None:
    os.environ.pop("WEB_CONCURRENCY", None)  # gunicorn reads it on import, and fails unless it is a number
    from orchestrator.cli.web import serve

    _prepare(arguments)
    require_free(arguments.bind[0], arguments.bind[1], "--bind")
    serve(*arguments.bind, log_level=arguments.log_level)


def flower(arguments: Namespace) -> None:
    from orchestrator.worker.celery.flower import run_flower

    start_logging(arguments.log_level)
    require_free(arguments.bind[0], arguments.bind[1], "--bind")
    run_flower(*arguments.bind)


def _parts_of(plan: Plan, arguments: Namespace) -> "Parts":
    from orchestrator.worker import spawn
    from orchestrator.worker.celery.parts import Parts

    if part := spawn.handed_over():
        start_logging(arguments.log_level)
        Parts.resume(*part)
    _refuse_other_threading()
    _prepare(arguments)
    spawn.choose_how()
    return Parts(plan)


def _refuse_other_threading() -> None:
    """Timeouts and isolation need real threads, and the reference counts of a build with the GIL."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if (gevent and gevent.is_anything_patched()) or (eventlet and eventlet.already_patched):
        raise Refusal(
            "gevent or eventlet has patched this program, so no task could run. Leave the patch out for this "
            "command, as by moving it from manage.py to wsgi.py. For many waiting tasks at once, use io_bound=True."
        )
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise Refusal("A worker cannot run on a free-threaded build of Python. Use the usual build.")


def _prepare(arguments: Namespace) -> None:
    start_logging(arguments.log_level)
    database.wait_for_the_server()
    executor, has_functions = MigrationExecutor(database.connection()), functions.are_installed(settings().database)
    if executor.migration_plan(executor.loader.graph.leaf_nodes("orchestrator")) or not has_functions:
        raise Refusal("The database is not up to date. Run `orchestrator migrate`.")
    connections.close_all()


def _at_this_host(name: str) -> str:
    return name if "@" in name else f"{name}@{socket.gethostname()}"
