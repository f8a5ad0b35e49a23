"""Answers `celery inspect`, `celery control` and Flower from the board, since Celery's own books know of no attempt."""

import os
import signal
import time
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from celery.worker import control as usual
from celery.worker.control import control_command, inspect_command
from django.db import connections

from orchestrator.definitions import registry
from orchestrator.errors import InvalidState, NotFound
from orchestrator.operations import tasks
from orchestrator.operations.record import By
from orchestrator.store import database
from orchestrator.worker.supervise.board import Board

Reply = dict[str, Any]
OTHER_SLOTS = "A worker's slots are fixed. Start another worker, or replace this one with another -c."
OTHER_QUEUES = "A worker's queues are fixed. Start another worker, or replace this one with another -Q."
REFUSED = {
    "pool_grow": OTHER_SLOTS,
    "pool_shrink": OTHER_SLOTS,
    "autoscale": OTHER_SLOTS,
    "add_consumer": OTHER_QUEUES,
    "cancel_consumer": OTHER_QUEUES,
    "pool_restart": "Shut the worker down, which lets its bodies finish, and have your service manager start it again.",
    "rate_limit": "A rate holds for all workers at once. Give the task the option `rate`.",
    "time_limit": "Give the task the option `timeout`. For one that waits: orchestrator change ID --timeout SECONDS",
    "revoke_by_stamped_headers": "These tasks have labels, and no stamps: orchestrator cancel --label NAME=VALUE",
    "disable_events": "Attempts send their events whenever somebody listens.",
}


def install(board: Board) -> None:
    for name, remedy in REFUSED.items():
        control_command(name=name)(partial(_refuse, remedy))
    for name in ("revoke", "terminate"):
        control_command(name=name)(_cancel)
    control_command(name="shutdown")(partial(shutdown, board))
    for answer in (active, active_queues, conf, query_task, registered, stats):
        inspect_command(name=answer.__name__)(partial(answer, board))


def counts(board: Board) -> Reply:
    """For the worker's heartbeat, from which Flower takes them."""
    return {"active": sum(post.running for post in board.taken()), "processed": board.begun().total()}


def active(board: Board, state: Any, **_: object) -> list[Reply]:
    """Without arguments, since Flower's login is not the admin's."""
    since_boot, found = time.time() - time.monotonic(), []
    common = {"args": [], "kwargs": {}, "hostname": board.plan.name, "acknowledged": True, "delivery_info": {}}
    for post in board.taken():
        for slot in filter(lambda each: each.fence, board.slots_of(post)):
            name, _space, id = slot.title.decode(errors="ignore").rpartition(" ")
            own = {
                "id": id,
                "name": name,
                "type": name,
                "time_start": since_boot + slot.started,
                "worker_pid": post.pid,
            }
            found.append(common | own)
    return found


def query_task(board: Board, state: Any, ids: str | list[str], **_: object) -> Reply:
    wanted = {ids} if isinstance(ids, str) else set(ids)
    return {each["id"]: ("active", each) for each in active(board, state) if each["id"] in wanted}


def registered(board: Board, state: Any, **_: object) -> list[str]:
    return sorted(definition.name for definition in registry.everything() if definition.has_body)


def active_queues(board: Board, state: Any, **_: object) -> list[Reply]:
    return [state.app.amqp.queues.new_missing(name).as_dict(recurse=True) for name in board.plan.queues]


def stats(board: Board, state: Any, **_: object) -> Reply:
    found, shared = state.consumer.controller.stats(), board.shared_processes()
    sharing = {
        "io-slots": board.plan.io_slots,
        "io-slots-in-use": sum(post.running for post in shared),
        "shared-processes": [post.pid for post in shared],
        "max-tasks-per-child": board.plan.max_tasks_per_child or "N/A",
    }
    return {**found, "total": dict(board.begun()), "pool": found["pool"] | sharing}


def conf(board: Board, state: Any, **options: Any) -> Reply:
    """Celery hides a password in `broker_url`, but not in the addresses for reading and writing."""
    return {name: value for name, value in usual.conf(state, **options).items() if not name.endswith("_url")}  # type: ignore[attr-defined,unused-ignore]


def shutdown(board: Board, state: Any, **_: object) -> Reply:
    if not board.header.draining:  # a second signal would force the stop
        os.kill(board.header.worker_pid, signal.SIGTERM)
    return {"ok": "draining"}


def _cancel(state: Any, task_id: str | list[str], **_: object) -> Reply:
    try:
        for id in [task_id] if isinstance(task_id, str) else task_id:
            # Every worker hears this, and one is first. None may wait long, since its pool would go unmended.
            with suppress(ValueError, NotFound, InvalidState), database.own_transaction():
                tasks.cancel(UUID(id), By("Revoked in Flower", "flower"))
    finally:
        connections.close_all()  # this process forks the pool's children
    return {"ok": "canceled"}


def _refuse(remedy: str, state: Any, **_: object) -> Reply:
    return {"error": remedy}
