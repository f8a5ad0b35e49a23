"""A body may do what a plain script may."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

import psutil
import pytest

from orchestrator import Failed
from orchestrator.models import Attempt, Task
from tests.app import ordinary, tasks
from tests.app.models import Entry
from tests.support import journal
from tests.support.cluster import ROOT, signal_each

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def slot(cluster):
    return cluster.worker(slots=1, PYTHONUNBUFFERED="")


def test_pools_of_processes_work_again_and_again(slot):
    methods = [f"{kind} {method}" for kind in ("pool", "executor") for method in ("fork", "spawn", "forkserver")]
    for how in ["kept pool", "orm", *methods]:
        assert [ordinary.in_processes.enqueue(how).result(60) for _ in range(2)] == [[1, 2]] * 2


def test_a_signal_to_a_fork_that_has_only_just_begun_is_not_lost(slot):
    assert ordinary.terminate_at_once.enqueue(20).result(60) == {-signal.SIGTERM}


def test_a_pools_processes_stop_with_the_body(slot):
    handle = ordinary.sleep_in_processes.using(exclusive="A").enqueue("a")
    pids = journal.seen("a")["subprocesses"]
    behind = tasks.survivors.using(exclusive="A").enqueue(pids)
    handle.cancel()
    assert (len(pids), behind.result(60)) == (2, [])


def test_an_async_client_and_its_connection_outlive_a_body(slot):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            port = str(self.client_address[1]).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(port), port))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        handles = ordinary.fetch.enqueue_many([{"url": f"http://127.0.0.1:{server.server_port}"}] * 4)
        ports = {handle.result(60) for handle in handles}
        server.shutdown()
    assert len(ports) == 1


def test_what_a_body_leaves_on_the_loop_ends_with_it(slot):
    child = ordinary.nap.enqueue(0).result(60)
    ordinary.leave_on_the_loop.enqueue("task", "task").result(60)
    assert Entry.objects.filter(text="task").exists()
    ordinary.leave_on_the_loop.enqueue("thread", "thread").result(60)
    assert journal.story() == ["thread end"]
    ordinary.leave_on_the_loop.enqueue("timer", "timer").result(60)
    assert ordinary.nap.enqueue(0.3).result(60) == child
    assert journal.story("timer") == []
    assert ordinary.own_the_loop.enqueue().result(60) == 1

    ordinary.leave_on_the_loop.enqueue("stubborn", "stubborn").result(60)
    assert ordinary.nap.enqueue(0).result(60) != child


@pytest.mark.starts_roles
def test_a_subprocess_starts_as_under_a_service_manager_though_the_worker_has_a_terminal(cluster):
    master, terminal = pty.openpty()

    def take_the_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY)
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)

    command = [sys.executable, "-m", "orchestrator", "worker", "-c", "1", "--log-level", "error"]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    worker = subprocess.Popen(
        command, env=cluster.environment(), cwd=ROOT, start_new_session=True, preexec_fn=take_the_terminal, **streams
    )
    try:
        state = ordinary.subprocess_state.enqueue().result(60)
    finally:
        main = psutil.Process(worker.pid)
        signal_each([*main.children(recursive=True), main], signal.SIGKILL)
        worker.wait()
        os.close(master), os.close(terminal)
    assert state["SigIgn"] & 0x7FFFFFFF == 0  # the C library keeps the two above for itself
    assert (state["SigBlk"], state["terminal"], state["input"]) == (0, False, "")


def test_what_a_body_prints_is_in_the_log_by_the_end_of_the_attempt(slot):
    for how in ("line", "no newline", "C"):
        ordinary.say.enqueue(f"printed by {how}", how).result(60)
        assert f"printed by {how}" in slot.output()
    with pytest.raises(Failed):
        ordinary.say.using(crash_retries=0).enqueue("last words", "killed").result(60)
    assert slot.output().count("last words") == 1


@pytest.mark.parametrize(
    ("option", "megabytes", "per_child"),
    [("--max-tasks-per-child=3", 0, 3), ("--max-tasks-per-child=1", 0, 1), ("--max-memory-per-child=0.5GiB", 250, 2)],
)
def test_children_are_replaced_between_tasks_and_no_task_suffers(cluster, option, megabytes, per_child):
    handles = ordinary.leak.using(exclusive="A", crash_retries=0).enqueue_many([{"megabytes": megabytes}] * 6)
    worker = cluster.start("worker", "-c", "1", option)
    pids = [handle.result(60) for handle in handles]
    assert [pids.count(pid) for pid in pids] == [per_child] * 6
    assert Attempt.objects.count() == 6
    assert "ERROR" not in worker.output()


def test_groups_of_exceptions_are_looked_into(slot):
    def ending(*kinds, retries):
        handle = ordinary.raise_in_group.using(retries=retries, backoff=0).enqueue(kinds)
        tasks.add.enqueue(1).result(60)
        try:
            return handle.result(60)
        except Failed as failure:
            return failure.type, str(failure).rpartition("): ")[2], handle.attempts

    assert ending("permanent", retries=5) == ("Permanent", "Permanent: never", 1)
    assert ending("error", "permanent", retries=5) == ("Permanent", "Permanent: never", 1)
    assert ending("poll", "poll", retries=0) == 3
    assert ending("error", retries=1) == ("ExceptionGroup", "ValueError: again", 2)


def test_a_decorator_sees_the_call_as_it_was_made(slot):
    calls = [[[], {"tenant_id": 7}], [[7], {}], [[7], {"note": "a"}], [[7, "a", 1, 2], {}]]
    for declared in (ordinary.wrapped, ordinary.wrapped_async, ordinary.wrapped_process):
        assert [declared.enqueue(*args, **kwargs).result(60) for args, kwargs in calls] == calls
    assert ordinary.wrapped_process.enqueue(7, "restart").result(60) == calls[0]


def test_a_call_that_a_release_stored_without_its_shape_goes_by_position(engine):
    handle = ordinary.wrapped.enqueue(tenant_id=7)
    Task.objects.update(by_position=None)
    assert handle.result() == [[7, ""], {}]


def test_a_time_zone_arrives_and_comes_back(slot):
    before = datetime(2027, 3, 27, 9, tzinfo=BERLIN)
    results = ordinary.next_day.enqueue(before, [ordinary.Meeting(at=before)]).result(60)
    assert [(each.isoformat(), each.tzinfo) for each in results] == [("2027-03-28T09:00:00+02:00", BERLIN)] * 2
    assert ordinary.two_days_on.enqueue(before.replace(day=26)).result(60).isoformat() == "2027-03-28T09:00:00+02:00"
