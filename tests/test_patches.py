"""What each module of `orchestrator.patches` assumes of Python or of a library."""

import asyncio
import atexit
import inspect
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import psycopg
import pytest
from django.db import connection, connections
from django.dispatch import Signal
from django.utils.asyncio import async_unsafe

from orchestrator import patches
from orchestrator.patches import (
    celery_signals,
    django_connections,
    exit_handlers,
    loop_timers,
    popen,
    program_state,
    running_loop,
    signal_receivers,
    thread_interrupts,
    thread_locals,
)
from tests.support.cluster import ROOT
from tests.support.commands import run
from tests.support.waiting import eventually

NAMES = sorted(each.stem for each in Path(patches.__file__).parent.glob("[a-z]*.py"))


def alone(code):
    """For a patch that cannot be taken back."""
    done = run(sys.executable, "-c", inspect.cleandoc(code), cwd=ROOT, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_each_is_listed_in_the_docs_and_tested_here():
    page = (ROOT / "docs/patches.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in page or f"test_{name}" not in globals()] == []


def test_a_web_process_gets_none(empty, stack):
    code = f"""
        import os, sys, django
        os.environ.update({stack.environment!r}, DJANGO_SETTINGS_MODULE="tests.settings")
        django.setup()
        from django.test import Client
        import orchestrator.cli.web, orchestrator.http.conductor
        from tests.app import processes, rooms
        rooms.journey.enqueue(1), rooms.travel.enqueue(), Client().get("/admin/login/")
        print("loaded:", *(name for name in sys.modules if name.startswith("orchestrator.patches")))
    """
    assert alone(code) == ["loaded:"]


def test_celery_signals():
    from celery import signals

    assert set(celery_signals.HOSTS_OWN) < set(signals.__all__)
    code = """
        from celery import Celery, signals
        from orchestrator.patches import celery_signals
        signals.after_setup_logger.connect(lambda **_: print("heard"), weak=False)
        celery_signals.shut_out()
        import logging
        Celery().log.setup()
        print(len(logging.root.handlers))
    """
    assert alone(code) == ["0"]


def test_current_process():
    code = """
        import billiard, multiprocessing
        from orchestrator.patches import current_process

        def show():
            before = multiprocessing.current_process().daemon
            current_process.restore()
            print(before, multiprocessing.current_process().daemon, flush=True)

        (child := billiard.Process(target=show, daemon=True)).start()
        child.join()
    """
    assert alone(code) == ["True", "False"]


def test_django_connections(empty):
    wrapper, calls = connections.create_connection("default"), []
    django_connections.route(
        wrapper,
        lambda: (calls.append("connect"), type(wrapper).connect(wrapper)),
        lambda parameters: calls.append("open") or type(wrapper).get_new_connection(wrapper, parameters),
        lambda: (calls.append("close"), django_connections.really_close(wrapper)),
    )
    wrapper.cursor().execute("SELECT 1")
    raw = wrapper.connection
    django_connections.set_up_again(wrapper, raw)
    assert wrapper.connection is raw and not raw.closed
    django_connections.close_before_next_query(wrapper)
    wrapper.cursor().execute("SELECT 1")
    assert raw.closed and calls == ["connect", "open", "connect", "close", "connect", "open"]
    wrapper.close()


def test_exit_handlers():
    atexit.register(handler := lambda: None)
    assert handler in exit_handlers.registered() and handler in exit_handlers.registered()
    atexit.unregister(handler)
    assert weakref.finalize(handler, int) in exit_handlers.finalizers()
    code = """
        import atexit, os
        from orchestrator.patches import exit_handlers
        atexit.register(print, "ran", flush=True)
        exit_handlers.run_all()
        os._exit(0)
    """
    assert alone(code) == ["ran"]


def test_flower_metrics():
    from flower.urls import handlers
    from flower.views import BaseHandler
    from flower.views.monitor import Metrics

    assert issubclass(Metrics, BaseHandler) and ("/metrics", Metrics) in handlers


def test_imports():
    code = """
        from contextlib import contextmanager
        from orchestrator.patches import imports

        @contextmanager
        def around():
            print("before")
            yield
            print("after")

        imports.install(around)
        import __hello__, colorsys
    """
    assert alone(code)[-2:] == ["before", "after"]


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_loop_timers(library):
    loop, timers = pytest.importorskip(library).new_event_loop(), []
    loop_timers.install(loop, timers.append)
    timer = loop.call_later(60, int)
    loop.run_until_complete(loop.shutdown_default_executor())
    assert timer in timers and loop.run_until_complete(asyncio.to_thread(abs, -1)) == 1
    loop.close()


def test_popen():
    assert list(inspect.signature(subprocess.Popen).parameters).index("env") == popen.POSITION_OF_ENV
    code = """
        import subprocess
        from orchestrator.patches import popen
        popen.install(lambda _: {"MARK": "marked"})
        subprocess.run("echo $MARK", shell=True, env={})
    """
    assert alone(code) == ["marked"]


def test_program_state(monkeypatch):
    monkeypatch.setenv("SEEN", "yes")
    assert program_state.environment[b"SEEN"] == b"yes"
    program_state.set_handler(signal.SIGUSR2, program_state.get_handler(signal.SIGUSR2))
    assert program_state.get_handler(signal.SIGUSR2) == signal.getsignal(signal.SIGUSR2)


def test_psycopg_waits(empty):
    with psycopg.connect(**connection.get_connection_params()) as raw:
        usual, waits = raw.wait, []
        raw.wait = lambda steps, *args, **options: (
            waits.append(inspect.isgenerator(steps)) or usual(steps, *args, **options)
        )
        for step in (lambda: raw.execute("SELECT 1"), raw.commit):
            waits.clear()
            step()
            assert waits and all(waits)


def test_running_loop():
    async def main():
        with running_loop.hidden_loop():
            found = async_unsafe(lambda: "allowed")()
        return asyncio.get_running_loop() and found

    assert asyncio.run(main()) == "allowed"


def test_signal_receivers():
    async def asynchronous(**_): ...

    def plain(**_): ...

    (sent := Signal()).connect(asynchronous), sent.connect(plain)
    assert signal_receivers.sync_and_async(sent, object) == ([plain], [asynchronous])


def test_thread_interrupts():
    caught, has_begun = [], threading.Event()

    def spin():
        try:
            has_begun.set()
            while True:
                time.sleep(0.001)
        except LookupError as error:
            caught.append(error)

    (thread := threading.Thread(target=spin, daemon=True)).start()
    has_begun.wait()
    thread_interrupts.raise_in(thread.ident, LookupError)
    eventually(lambda: caught)


@pytest.mark.parametrize("is_subclass", [False, True])
def test_thread_locals(is_subclass):
    def known():
        return [each() for each in thread_locals.known().values()]

    known()
    local = (type("Own", (threading.local,), {}) if is_subclass else threading.local)()
    local.tenant = "acme"
    assert any(each is local for each in known()) and thread_locals.values_of(local) == {"tenant": "acme"}
    assert sum(map(thread_locals.holds_connections, known())) == 1


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((1,), {"name": "a"})])
def test_thread_locals_keep_their_arguments(args, kwargs):
    class Own(threading.local):
        __slots__ = ("slot",)

        def __init__(self, *args, **kwargs):
            self.given, self.slot = (args, kwargs), ("no", "argument")

    (local := Own(*args, **kwargs)).given = None
    thread_locals.initialize(local)
    assert local.given == (args, kwargs)


def test_threads():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from orchestrator.patches import threads
        import sentry_sdk.worker
        threads.install(
            lambda each: print("start", threads.function_of(each).__module__),
            lambda submit, job: print("job") or submit(job)
        )
        ThreadPoolExecutor().submit(int).result()
        sentry_sdk.worker.BackgroundWorker().start()
    """
    assert alone(code) == ["job", "start", "concurrent.futures.thread", "start", "sentry_sdk.worker"]
