"""Sends Celery's task events for each attempt, so that Flower shows tasks and not doorbells."""

import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.events import get_exchange
from kombu import Producer

from orchestrator.execution import observers
from orchestrator.models import State, Task

logger = logging.getLogger(__name__)

GATHER_FOR = 0.1
BATCH = 1000
MOST_BUFFERED = 20_000


class Events:
    """Events leave in batches from a thread, so that neither a long body nor a frozen Redis holds anything up.

    They carry no arguments, results or messages: Flower's login is not the admin's.
    """

    def __init__(self, app: Celery, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._pid = 0
        self._producer: Any = None
        self._started_at = time.monotonic()
        observers.own.append(self)

    def flush(self) -> None:
        if self._pid != os.getpid():
            return
        with self._flushing:
            try:
                self._producer = self._producer or self._connect()
                while batch := [self._buffer.popleft() for _ in range(min(len(self._buffer), BATCH))]:
                    self._producer.publish(batch, "task.multi", serializer="json")
            except Exception as error:
                logger.debug("Events for Flower were dropped: %s", error)
                self._buffer.clear()
                with suppress(Exception):
                    self._producer.connection.collect()
                self._producer = None

    def started(self, task: Task) -> None:
        self._started_at = time.monotonic()
        self._send("task-received", task, args="()", kwargs="{}", retries=task.attempts - 1)
        self._send("task-started", task)

    def ended(self, task: Task, outcome: str) -> None:
        if task.state == State.COMPLETED:
            self._send("task-succeeded", task, result="", exception=None, runtime=time.monotonic() - self._started_at)
        elif task.state == State.FAILED:
            self._send("task-failed", task, exception=task.error_type, traceback="")
        elif task.state == State.CANCELED:
            self._send("task-revoked", task, terminated=True, signum=None, expired=False)
        else:
            self._send("task-retried", task, exception=str(outcome), traceback="")

    def _send(self, kind: str, task: Task, **fields: Any) -> None:
        if self._pid != os.getpid():
            self._start_sender()
        # Each has the name, since a child that dies takes its last events with it.
        fields.update(type=kind, uuid=str(task.id), name=task.name, timestamp=time.time(), hostname=self._hostname)
        self._buffer.append(fields)
        if not self._waiting.is_set():
            self._waiting.set()

    def _start_sender(self) -> None:
        self._buffer: deque[dict[str, Any]] = deque(maxlen=MOST_BUFFERED)
        self._waiting, self._flushing = threading.Event(), threading.Lock()
        self._producer = None
        self._pid = os.getpid()
        with suppress(RuntimeError):  # no room for a thread, which must not cost an attempt
            threading.Thread(target=self._keep_sending, name="orchestrator-events", daemon=True).start()

    def _keep_sending(self) -> None:
        while self._waiting.wait():
            time.sleep(GATHER_FOR)
            self._waiting.clear()
            self.flush()

    def _connect(self) -> Any:
        connection = self._app.connection_for_write()
        return Producer(connection, get_exchange(connection, self._app.conf.event_exchange))
