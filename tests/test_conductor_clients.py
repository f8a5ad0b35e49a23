"""Conductor's published clients, unchanged."""

import re
import shutil
import signal
import sys
from datetime import timedelta
from itertools import groupby

import pytest
from django.db.models import F

from orchestrator.models import Heartbeat
from orchestrator.scheduler.remote_timeouts import LEAST_SILENCE
from tests.app import remote
from tests.support import journal
from tests.support.api import Caller, serve
from tests.support.cluster import ROOT, Role
from tests.support.commands import free_port, run
from tests.support.waiting import eventually

CLIENTS = ROOT / "tests/conductor"
pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="Node.js is not installed")


@pytest.fixture(scope="module")
def node_modules():
    if not (CLIENTS / "node_modules").exists():
        run("npm", "ci", "--legacy-peer-deps", "--ignore-scripts", "--no-audit", cwd=CLIENTS, check=True)
    return CLIENTS / "node_modules"


def start(cluster, command, cwd=ROOT, **environment):
    log = cluster.folder / f"client-{len(cluster.roles)}.log"
    cluster.roles.append(Role("client", command, log, signal.SIGKILL, env=cluster.environment(**environment), cwd=cwd))
    return cluster.roles[-1]


def test_both_share_a_resource_with_local_tasks_through_faults(cluster, node_modules):
    cluster.scheduler(), cluster.worker()
    web = serve(cluster)
    with Caller(web.url, can="work", names="far.*") as key:
        login = {
            "CONDUCTOR_SERVER_URL": f"{web.url}/conductor/api",
            "CONDUCTOR_AUTH_KEY": str(key.key.id),
            "CONDUCTOR_AUTH_SECRET": key.secret,
        }
    commands = [sys.executable, "-m", "tests.conductor.worker"], ["node", CLIENTS / "worker.mjs"]
    python, javascript = (start(cluster, command, **login) for command in commands)
    tags = [f"{n}{'!' * (n in (3, 5, 9, 11))}" for n in range(18)]
    handle = remote.relay.enqueue(tags)

    for tag, client, command in (("3!", python, commands[0]), ("5!", javascript, commands[1])):
        first = journal.seen(tag)["fence"]
        eventually(Heartbeat.objects.filter(attempt=first).exists)
        client.kill_all(), start(cluster, command, **login)
        Heartbeat.objects.filter(attempt=first).update(at=F("at") - timedelta(seconds=LEAST_SILENCE))
        assert journal.seen(tag, times=2)["fence"] > first
        journal.open_latch(tag)
    journal.seen("9!")
    web.kill_all(), journal.open_latch("9!"), serve(cluster, web.port)
    journal.seen("11!")
    cluster.redis.flushall(), journal.open_latch("11!")

    assert handle.result(120) == tags
    assert [tag for tag, _ in groupby(each["tag"] for each in journal.entries())] == tags
    fences = [each["fence"] for each in journal.entries(event="start")]
    assert fences == sorted(set(fences))
    eventually(lambda: not cluster.leftovers())


def test_the_guide_from_no_key_to_a_javascript_worker(cluster, node_modules, tmp_path):
    port, page = free_port(), (ROOT / "docs/http.md").read_text().partition("\n## The API")[0]
    blocks = re.findall(r"```(\w+)\n(.*?)```", page.replace(":8000", f":{port}"), re.DOTALL)
    (tasks,), (worker,), shell = ([text for kind, text in blocks if kind == each] for each in ("py", "js", "sh"))
    (tmp_path / "tasks.py").write_text(tasks), (tmp_path / "worker.mjs").write_text(worker)
    (tmp_path / "node_modules").symlink_to(node_modules)
    cluster.working_folder = tmp_path
    cluster.scheduler(), serve(cluster, port)
    script = re.sub(r"(?m)^npm install.*", "", "\n".join(shell))  # the fixture has done that
    path = f"{sys.prefix}/bin:{cluster.environment()['PATH']}"
    shown = start(cluster, ["bash", "-ec", f"{script}\necho; echo done; wait"], tmp_path, PATH=path)
    shown.wait_until(lambda: "\ndone\n" in shown.output())
    assert '"state": "completed"' in shown.output() and '"result": "HELLO"' in shown.output()
