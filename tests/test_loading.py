"""What loading a project sets up, in a role's processes and at their exit."""

import os
import signal
import sys
import time

import pytest

from tests.app import scenes, tasks
from tests.support import journal
from tests.support.commands import run
from tests.support.waiting import eventually, reaches

CHILD, LOOP = scenes.BODIES["child"], scenes.BODIES["loop"]


def drain(*roles):
    for role in roles:
        role.signal(signal.SIGTERM)
    assert [role.process.wait(60) for role in roles] == [0] * len(roles)


@pytest.mark.parametrize(("loads", "loads_again"), [("uvloop", False), ("native_thread", True), ("exit_handler", True)])
def test_a_host_loads_the_project_itself_only_if_a_fork_would_lose_something(cluster, loads, loads_again):
    worker = cluster.worker(slots=1, options=["--max-tasks-per-child", 1], TEST_LOADS=loads)
    assert [body.enqueue("loaded_here").result(60) for body in (CHILD, CHILD, LOOP)] == [loads_again] * 3
    drain(worker)
    assert "Traceback" not in worker.output()
    exits = journal.entries("exit handler")
    assert all(each["pid"] == each["loaded_in"] for each in exits) and len(exits) >= 5 * (loads == "exit_handler")


def test_a_project_that_can_be_loaded_only_once_gets_forks_and_a_warning(cluster):
    worker = cluster.worker(slots=1, TEST_LOADS="server")
    assert CHILD.enqueue("loaded_here").result(60) is False
    assert "A second load of the project fails" in worker.output() and "Address already in use" in worker.output()


def test_a_thread_and_a_subprocess_that_never_end_hold_up_no_start_and_leave_no_zombies(cluster):
    cluster.worker(slots=1, TEST_LOADS="lasting_things")
    assert [CHILD.enqueue("count_zombies").result(60) for _ in range(3)] == [0] * 3
    assert CHILD.enqueue("loaded_here").result(60)


def test_a_worker_whose_children_can_no_longer_load_exits(cluster):
    worker = cluster.worker(slots=1, TEST_LOADS="breakable")
    child = CHILD.enqueue("pid").result(60)
    journal.open_latch("broken")
    os.kill(child, signal.SIGKILL)
    assert worker.process.wait(120) == 1
    assert "keep failing to load" in worker.output()


def test_a_scheduler_works_when_its_parts_load_the_project_again(cluster):
    cluster.scheduler(TEST_LOADS="log_queue"), cluster.worker(slots=1)
    reaches(tasks.add.using(run_after=0.2).enqueue(1), "completed")


def test_the_last_spans_are_sent_and_idle_roles_make_none(cluster):
    roles = cluster.scheduler(TEST_LOADS="batched_spans"), cluster.worker(slots=1, TEST_LOADS="batched_spans")
    for body in (CHILD, LOOP):
        body.enqueue("make_a_span", body.name).result(60)
    tasks.add.using(run_after=0.1).enqueue(1).result(60)
    idle_from, commands = time.time_ns(), cluster.redis.info()["total_commands_processed"]
    eventually(lambda: time.sleep(0.2) or cluster.redis.info()["total_commands_processed"] > commands + 500)
    idle_until = time.time_ns()
    drain(*roles)
    assert journal.entries(CHILD.name) and journal.entries(LOOP.name)
    assert not [each for each in journal.entries("client") if idle_from < each["began"] < idle_until]


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("from gevent import monkey; monkey.patch_all()", "gevent"),
        ("import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded"),
    ],
)
@pytest.mark.parametrize("role", ["worker", "scheduler"])
def test_a_role_refuses_threads_that_it_cannot_supervise(cluster, first, cause, role):
    code = f"{first}; import runpy; runpy.run_module('orchestrator', run_name='__main__')"
    refusal = run(sys.executable, "-c", code, role, env=cluster.environment())
    assert refusal.returncode == 1 and cause in refusal.stderr and "Traceback" not in refusal.stderr
