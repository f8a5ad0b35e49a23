"""What a worker tells Celery's `inspect`, what it does with `control`, and which modules it loads."""

import json
import time

import pytest
from django.core.exceptions import ImproperlyConfigured

from orchestrator.definitions import registry
from orchestrator.models import Worker
from orchestrator.worker.celery.app import make_app
from orchestrator.worker.celery.control import REFUSED
from tests.app import shared, tasks
from tests.support import journal
from tests.support.commands import fetch, free_port
from tests.support.waiting import eventually

NAME, LOGIN = "controlled@test", "a:b"


@pytest.fixture
def ask(cluster):
    with make_app() as app:

        def ask(command, **arguments):
            send = app.control.broadcast
            replies = eventually(lambda: send(command, arguments, destination=[NAME], reply=True, timeout=5))
            return replies[0][NAME]

        yield ask


def have_started(*bodies):
    handles = [body(f"body {number}") for number, body in enumerate(bodies)]
    eventually(lambda: len(journal.starts()) == len(handles))
    return handles


def held(tag):
    return tasks.job.enqueue(tag, latch=True)


def test_inspect_tells_the_truth(cluster, ask):
    cluster.worker(name="controlled", queues="default,mail", options=["--max-tasks-per-child", 2])
    for handle in tasks.add.enqueue_many([{"a": 1}] * 5):
        handle.result(60)
    began, handles = time.time(), have_started(held, shared.on_loop.enqueue, shared.on_thread.enqueue)
    active = ask("active")
    pids = [journal.seen(f"body {number}")["pid"] for number in range(3)]
    expected = {(handle.id, handle.name, pid) for handle, pid in zip(handles, pids, strict=True)}
    assert {(each["id"], each["name"], each["worker_pid"]) for each in active} == expected
    assert all(began - 1 < each["time_start"] < time.time() for each in active)
    assert list(ask("query_task", ids=[handles[0].id, "other"])) == [handles[0].id]
    assert ask("stats")["total"] == {tasks.add.name: 5, **{handle.name: 1 for handle in handles}}
    assert ask("stats")["pool"]["io-slots-in-use"] == 2
    assert {tasks.add.name, shared.fork.name} < set(ask("registered"))
    assert [queue["name"] for queue in ask("active_queues")] == ["default", "mail"]
    assert ask("ping") == {"ok": "pong"}
    assert "redis+socket" not in json.dumps(ask("conf"))


def test_a_command_works_or_is_refused_and_no_body_suffers(cluster, ask):
    worker = cluster.worker(name="controlled", slots=1)
    (handle,) = have_started(held)
    for command in REFUSED:
        assert (command, list(ask(command, n=1))) == (command, ["error"])
    assert ask("shutdown") == {"ok": "draining"}
    eventually(Worker.objects.filter(draining=True).exists)
    journal.open_latch("body 0")
    assert worker.process.wait(60) == 0
    assert (handle.state, handle.attempts) == ("completed", 1)


def test_flower_counts_what_runs_and_its_shrink_is_refused(cluster):
    site = f"http://127.0.0.1:{(port := free_port())}"
    cluster.start("flower", "--bind", f":{port}", FLOWER_BASIC_AUTH=LOGIN)
    cluster.worker(name="controlled", slots=1)
    handles = have_started(held, shared.on_loop.enqueue)
    eventually(lambda: fetch(site))

    def counts():
        return [
            (row.get("active"), row.get("processed"))
            for row in json.loads(fetch(f"{site}/workers?json=1", LOGIN)[1])["data"]
        ]

    eventually(lambda: counts() == [(2, 2)])
    eventually(lambda: handles[1].id in fetch(f"{site}/worker/{NAME}", LOGIN)[1])
    assert fetch(f"{site}/api/worker/pool/shrink/{NAME}", LOGIN, b"")[0] == 403
    journal.open_latch("body 0")
    handles[0].result(60)
    assert handles[0].attempts == 1


def test_why_names_imports_for_a_module_that_no_worker_loads(cluster, cli):
    from tests.app import search_tasks

    cluster.worker(slots=1)
    handles = search_tasks.reindex.enqueue(), search_tasks.rebuild.enqueue()
    for handle in handles:
        remedy = cli("why", handle.id, "--json")["causes"][0]["remedy"]
        assert "IMPORTS" in remedy and search_tasks.__name__ in remedy
    cluster.scheduler(ORCHESTRATOR_IMPORTS=search_tasks.__name__)
    cluster.worker(slots=1, ORCHESTRATOR_IMPORTS=f" {search_tasks.__name__}, json")
    assert [handle.result(60) for handle in handles] == ["done"] * 2


@pytest.mark.parametrize("name", ["shop.search_tasks", "tests/app/search_tasks.py", "tests.app.search_tasks.py"])
def test_a_wrong_import_is_named(configure, name):
    configure(REDIS_URL="redis://localhost", IMPORTS=[name])
    with pytest.raises(ImproperlyConfigured, match=f"IMPORTS.*{name}"):
        registry.discover()
