"""`run`, `dev` and the demo, which start servers of their own."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from orchestrator.cli import dev
from orchestrator.local import home, programs
from tests.support.commands import ORCHESTRATOR, fetch, free_port, listening_addresses, run, users_environment
from tests.support.journal import is_alive
from tests.support.waiting import eventually

TASKS = """
import time
from orchestrator import task

@task(exclusive="sum", queue="sums")
def add(a: int, b: int) -> int:
    return a + b

@task
def forever():
    print("at work", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    return tmp_path


@contextmanager
def started(project, *arguments, until, **environment):
    with open(project / "output", "w") as output:
        command, env = [*ORCHESTRATOR, *arguments], users_environment(**environment)
        process = subprocess.Popen(command, cwd=project, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        eventually(lambda: until in (project / "output").read_text() or process.poll() is not None)
        assert process.poll() is None, (project / "output").read_text()
        yield process, psutil.Process(process.pid).children(recursive=True), (project / "output").read_text()
    finally:
        process.terminate()
        process.wait(60)


def test_the_servers_take_no_port_and_let_no_other_user_in(stack):
    servers = [psutil.Process(server.child.process.pid) for server in (stack.postgresql, stack.redis)]
    assert listening_addresses(servers) == set()
    for private in (stack.postgresql.sockets, stack.redis.folder, stack.folder / "secrets.json"):
        assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(stack.postgresql.url, password="wrong")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.starts_roles
def test_an_interrupted_run_leaves_nothing_running(project, how):
    with started(project, "run", "tasks.forever", until="at work") as (process, family, _):
        scratch = Path(next(each for each in family if "redis" in each.name() or "valkey" in each.name()).cwd()).parent
        os.killpg(process.pid, how)
        process.wait(60)
        eventually(lambda: not any(is_alive(each.pid) for each in family))
    if how == signal.SIGINT:
        assert (process.returncode, scratch.exists()) == (130, False)
    run("rm", "-rf", scratch)


@pytest.mark.starts_roles
def test_dev_serves_everything_avoids_taken_ports_and_keeps_its_data(project, stack):
    script = "import django; django.setup(); import orchestrator, sys; print(orchestrator.get(sys.argv[1]).result())"
    with ExitStack() as cleanup:
        for port in (8000, 5555):
            with suppress(OSError):
                cleanup.enter_context(socket.create_server(("127.0.0.1", port)))
        own_home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        own_home.chmod(0o711)
        path = os.pathsep.join([str(stack.postgresql.programs), str(programs.redis().parent), os.environ["PATH"]])
        settings = {"ORCHESTRATOR_HOME": str(own_home), "PATH": path}

        with started(project, "dev", until="Ctrl-C", **settings) as (process, family, output):
            admin, flower = re.findall(r"http://127\S+", output)
            login = ":".join(re.search(r"Login +(\S+) / (\S+)", output).groups())
            assert ":8000/" not in admin and listening_addresses(family) == {"127.0.0.1"}
            assert (
                "Log in" in fetch(admin)[1] and fetch(admin.replace("/admin/", "/static/admin/css/base.css"))[0] == 200
            )
            assert (fetch(flower)[0], fetch(flower, login)[0]) == (401, 200)
            environment = users_environment(**settings)
            done = run(*ORCHESTRATOR, "run", "tasks.add", "--input", '{"a": 1, "b": 2}', cwd=project, env=environment)
            assert "already running" in run(*ORCHESTRATOR, "dev", cwd=project, env=environment).stderr
        assert (done.stdout, process.returncode) == ("3\n", 0)
        eventually(lambda: not any(is_alive(each.pid) for each in family))

        ports = [str(free_port()), str(free_port())]
        options = "--web-port", ports[0], "--flower-port", ports[1]
        with started(project, "dev", *options, until="Ctrl-C", **settings) as (_, _, output):
            assert re.findall(r"http://127.0.0.1:(\d+)", output) == ports
            environment["DJANGO_SETTINGS_MODULE"] = "orchestrator.site.settings"
            again = run(
                sys.executable,
                "-c",
                script,
                re.search(r"tasks.add (\S+)", done.stderr)[1],
                cwd=project,
                env=environment,
                check=True,
            )
        assert again.stdout == "3\n"


def test_dev_refuses_a_chosen_port_that_is_taken(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run(*ORCHESTRATOR, "dev", "--web-port", str(taken.getsockname()[1]), cwd=project)
    assert "Choose another with --web-port" in done.stderr


def test_dev_gives_no_address_that_another_program_has_taken_meanwhile(cluster, monkeypatch):
    stack = SimpleNamespace(roles=cluster.roles, start_role=cluster.start)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(dev, "_usual_or_free_port", lambda *_: taken.getsockname()[1])
        port = dev.serve(stack, {"web": None})["web"]
        assert port != taken.getsockname()[1]
    assert fetch(f"http://127.0.0.1:{port}/api/v1/runs")[0] == 401


def test_without_the_local_extra_a_missing_server_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    with pytest.raises(home.LocalStackError, match="`local` extra"):
        programs.redis()


@pytest.mark.starts_roles
def test_the_demo_ends_with_who_waited_and_a_verified_index():
    output = run(sys.executable, "-m", "tasks.demo", check=True).stdout
    assert re.search(r"#\d sync django .* #\d sync django .* repo", output)
    indexed, checked = re.search(r"Verified the index: ([\d,]+) files, ([\d,]+) of them", output).groups()
    assert indexed == checked and len(indexed) > 3


def test_redis_is_called_by_its_own_name_when_that_is_a_link(tmp_path, monkeypatch):
    (tmp_path / "redis-check-rdb").symlink_to(programs.redis())
    (tmp_path / "redis-server").symlink_to("redis-check-rdb")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert programs.redis() == tmp_path / "redis-server"
