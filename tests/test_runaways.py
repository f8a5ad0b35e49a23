"""Process code that never returns, where a caller's own program runs it."""

import asyncio
import logging
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction

from orchestrator import InvalidState, Rejected, testing
from orchestrator.diagnosis import replaying
from orchestrator.models import Process
from orchestrator.operations import actions
from orchestrator.processes.decide.decider import Decider
from tests.app.models import Entry
from tests.support.scripted import deploy, do, start
from tests.support.waiting import eventually

lock = threading.Lock()


def spins():
    while True:
        pass


def spins_with_a_lock():
    with lock:
        while True:
            pass


def logs():
    while True:
        logging.getLogger(__name__).debug("again")  # `getLogger` takes the lock of the logging module


def swallows():
    with lock:
        while True:
            try:
                while True:
                    with suppress(BaseException):
                        spins()
            except BaseException:
                time.sleep(0.01)


@pytest.fixture(autouse=True)
def impatient(configure):
    configure(DECISION_TIMEOUT=0.2)
    yield
    eventually(lambda: not any(re.search("rehearsal|interrupter", each.name) for each in threading.enumerate()))


def waits_after(function):
    async def main(p):
        p.query("ask")(lambda: "answer")
        await p.run(do, "first")
        function()
        await p.signal("go")

    return main


@pytest.fixture
def waiting(engine):
    handle = start(waits_after(lambda: None))
    engine.drain()
    return handle


@pytest.mark.parametrize("loop", [spins_with_a_lock, logs, swallows])
def test_a_query_of_code_that_loops_is_an_error_and_leaves_no_lock_held(waiting, loop):
    deploy(waits_after(loop))
    with pytest.raises(InvalidState, match=r"ran for over 0\.2 s"):
        waiting.query("ask")
    assert lock.acquire(timeout=30)
    lock.release()
    logging.getLogger(__name__)
    deploy(waits_after(lambda: None))
    assert waiting.query("ask") == "answer"


def test_a_query_of_code_that_blocks_is_an_error_before_the_call_returns(waiting):
    released = threading.Event()
    deploy(waits_after(released.wait))
    with pytest.raises(InvalidState, match="ran for over"):
        waiting.query("ask")
    assert waiting.state == "running"
    released.set()


def test_a_handler_that_loops_is_rejected_in_any_thread(empty):
    async def main(p):
        p.query("ask")(spins)
        await p.signal("go")

    def ask():
        try:
            with transaction.atomic(), pytest.raises(Rejected, match="'ask' ran for over"):
                handle.query("ask")
        finally:
            connection.close()

    handle = start(main)
    Decider().decide_once(handle._id)
    with ThreadPoolExecutor() as pool:
        pool.submit(ask).result()
    asyncio.run(sync_to_async(ask, thread_sensitive=False)())


def test_a_clean_up_that_loops_does_not_keep_the_answer(engine):
    async def main(p):
        p.query("ask")(lambda: "answer")
        try:
            await p.signal("go")
        finally:
            spins()

    assert start(main).query("ask") == "answer"


def test_a_query_sees_the_callers_transaction_and_process_code_still_cannot(engine):
    async def main(p):
        count = p.once("count", Entry.objects.count)
        p.query("count")(lambda: count)
        p.query("forbidden")(lambda: Entry.objects.count())
        await p.signal("go")

    Entry.objects.create()
    handle = start(main)
    assert handle.query("count") == 1
    with pytest.raises(Rejected, match="cannot use the database"):
        handle.query("forbidden")


def test_operations_that_rehearse_come_back(waiting):
    deploy(waits_after(spins))
    (effect,) = actions.try_out("refresh", Process, [waiting._id], {}, {})
    assert effect.note == "It stalls under this code."
    assert "ran for over" in waiting.reset("go")


def test_resume_warns_of_code_that_now_loops(waiting, engine):
    deploy(waits_after(lambda: 1 / 0))
    waiting.signal("go")
    engine.drain()
    deploy(waits_after(spins))
    assert "will stall again: Its code ran for over" in waiting.resume()


def test_a_stored_history_fails_its_test(waiting, tmp_path):
    (tmp_path / "history").write_text("".join(replaying.export(waiting._id)))
    deploy(waits_after(spins))
    with pytest.raises(AssertionError, match="ran for over"):
        testing.replay(tmp_path / "history")


@pytest.mark.parametrize("loop", [swallows, lambda: re.match("(a+)+$", "a" * 60 + "b")], ids=["swallows", "regex"])
def test_the_replay_command_reports_it(empty, cli, loop):
    async def main(p):
        loop()

    tracer = sys.gettrace()
    start(main)
    assert "ran for over" in cli("replay", status=1)
    assert sys.gettrace() is tracer
