"""The commands that each run one part of a deployment."""

import os
import socket
from argparse import Namespace

from django.core.management import call_command
from django.db import connections
from django.db.migrations.executor import MigrationExecutor

from orchestrator.cli.ports import require_free
from orchestrator.cli.terminal import Refusal, start_logging
from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.store import database, functions


def migrate(arguments: Namespace) -> None:
    """In a host project, only our own app."""
    start_logging("warning")
    database.wait_for_the_server()
    apps = [] if registry.is_bundled_site() else ["orchestrator"]
    call_command("migrate", *apps, database=settings().database, interactive=False)


def worker(arguments: Namespace) -> int:
    from orchestrator.worker.celery.pool import run_worker
    from orchestrator.worker.lifespan import Lifespan
    from orchestrator.worker.supervise.board import Slots

    _prepare(arguments)
    name = arguments.name or f"worker-{os.getpid()}"
    lifespan = Lifespan(arguments.max_tasks_per_child, arguments.max_memory_per_child)
    slots = Slots(arguments.concurrency, arguments.io_slots, arguments.io_threads)
    return run_worker(_at_this_host(name), arguments.queues or registry.queues(), slots, lifespan)


def scheduler(arguments: Namespace) -> int:
    from orchestrator.worker.celery.scheduler import run_scheduler

    _prepare(arguments)
    return run_scheduler(_at_this_host(f"scheduler-{os.getpid()}"))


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


def _prepare(arguments: Namespace) -> None:
    start_logging(arguments.log_level)
    database.wait_for_the_server()
    executor, has_functions = MigrationExecutor(database.connection()), functions.are_installed(settings().database)
    if executor.migration_plan(executor.loader.graph.leaf_nodes("orchestrator")) or not has_functions:
        raise Refusal("The database is not up to date. Run `orchestrator migrate`.")
    connections.close_all()


def _at_this_host(name: str) -> str:
    return name if "@" in name else f"{name}@{socket.gethostname()}"
