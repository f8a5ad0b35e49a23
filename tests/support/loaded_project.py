"""What the settings of a project with many libraries do. TEST_LOADS names the parts."""

import asyncio
import atexit
import ctypes
import logging
import os
import socket
import subprocess
import threading
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue

from tests.support import journal

LOADED_IN = os.getpid()
lasting = []


def log_queue():
    class ToTheJournal(logging.Handler):
        def emit(self, record):
            journal.note(record.name, "logged", message=record.getMessage())

    listener = QueueListener(records := SimpleQueue(), ToTheJournal())
    listener.start()
    atexit.register(listener.stop)
    for name in ("orchestrator.engine.failures", "behaviour"):
        logging.getLogger(name).addHandler(QueueHandler(records))


def native_thread():
    libc = ctypes.CDLL(None)
    assert libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.sleep, ctypes.c_void_p(10**6)) == 0


def exit_handler():
    atexit.register(lambda: journal.note("exit handler", "ran", loaded_in=LOADED_IN))


def server():
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(journal.folder() / "server"))
    listening.listen()
    threading.Thread(target=listening.accept, daemon=True).start()


def uvloop():
    import uvloop

    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())


def batched_spans():
    """With a span for each command to Redis and each query, as their instrumentations make."""
    import psycopg
    import redis
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class ToTheJournal(SpanExporter):
        def export(self, spans):
            for span in spans:
                journal.note(span.name, "exported", began=span.start_time)

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ToTheJournal(), schedule_delay_millis=3_600_000))
    trace.set_tracer_provider(provider)
    for kind, method in (
        (redis.Redis, "execute_command"),
        (redis.client.Pipeline, "execute"),
        (psycopg.Cursor, "execute"),
    ):
        setattr(kind, method, trace.get_tracer("tests").start_as_current_span("client")(getattr(kind, method)))


def lasting_things():
    threading.Thread(target=threading.Event().wait).start()
    lasting.append(subprocess.Popen(["sleep", "600"]))


def breakable():
    native_thread()
    assert not journal.is_open("broken"), "a deploy has broken the code"
