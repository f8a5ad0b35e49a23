"""Sends Celery's task events for each attempt, so that Flower shows them as tasks."""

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

from orchestrator import background
from orchestrator.engine.exchange import Job, Verdict
from orchestrator.models import State
from orchestrator.store.redis_link import link

logger = logging.getLogger(__name__)

GATHER_FOR = 0.1
BATCH = 1000
MOST_BUFFERED = 20_000
LONGEST_KEPT = 200


class Events:
    """Events leave in batches from a thread, so that neither a long body nor a frozen Redis holds anything up.

    They carry no arguments, results or messages: Flower's login is not the admin's.
    """

    def __init__(self, app: Celery, hostname: str) -> None:
        self._app = app
        self._hostname = hostname
        self._pid = 0
        self._producer: Any = None

    def flush(self) -> None:
        if self._pid != os.getpid():
            return
        with self._flushing:
            try:
                self._producer = self._producer or self._connect()
                if not self._may_be_heard():
                    self._buffer.clear()
                    return
                while batch := [self._buffer.popleft() for _ in range(min(len(self._buffer), BATCH))]:
                    events = [event for each in batch for event in self._events(*each)]
                    self._producer.publish(events, "task.multi", serializer="json")
            except Exception as error:
                logger.debug("Events for Flower were dropped: %s", error)
                self._buffer.clear()
                with suppress(Exception):
                    self._producer.connection.collect()
                self._producer = None

    def started(self, job: Job) -> None:
        self._send(job._replace(arguments="") if len(job.arguments) > LONGEST_KEPT else job, 0)

    def ended(self, verdict: Verdict, seconds: float = 0) -> None:
        self._send(verdict, seconds)

    def _send(self, news: Job | Verdict, seconds: float) -> None:
        if self._pid != os.getpid():
            self._start_sender()
        self._buffer.append((news, seconds, time.time()))
        if not self._waiting.is_set():
            self._waiting.set()

    def _events(self, news: Job | Verdict, seconds: float, at: float) -> list[dict[str, Any]]:
        # Each has the name, since a child that dies takes its last events with it.
        common = {"uuid": news.task, "name": news.name, "timestamp": at, "hostname": self._hostname}
        if isinstance(news, Job):
            received = {"type": "task-received", "args": "()", "kwargs": "{}", "retries": news.number - 1}
            return [common | received, common | {"type": "task-started"}]
        fields: dict[str, Any] = {"type": "task-retried", "exception": news.outcome, "traceback": ""}
        if news.state == State.COMPLETED:
            fields = {"type": "task-succeeded", "result": "", "exception": None, "runtime": seconds}
        elif news.state == State.FAILED:
            fields = {"type": "task-failed", "exception": news.error_type, "traceback": ""}
        elif news.state == State.CANCELED:
            fields = {"type": "task-revoked", "terminated": True, "signum": None, "expired": False}
        return [common | fields]

    def _start_sender(self) -> None:
        self._buffer: deque[tuple[Job | Verdict, float, float]] = deque(maxlen=MOST_BUFFERED)
        self._waiting, self._flushing = threading.Event(), threading.Lock()
        self._producer = None
        self._pid = os.getpid()
        with suppress(RuntimeError):  # no room for a thread, which must not cost an attempt
            background.start("events", self._keep_sending)

    def _keep_sending(self) -> None:
        while self._waiting.wait():
            time.sleep(GATHER_FOR)
            self._waiting.clear()
            self.flush()

    def _may_be_heard(self) -> bool:
        """Flower subscribes by a pattern, beside the one of all workers. Its binding shows it while they have none."""
        producer = self._producer
        return bool(link().client.pubsub_numpat() > 1 or producer.channel.get_table(producer.exchange.name))

    def _connect(self) -> Any:
        connection = self._app.connection_for_write()
        return Producer(connection, get_exchange(connection, self._app.conf.event_exchange))
