"""Installing the product, and the compose file."""

import json
import re
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import pytest
from django.db import connection

from orchestrator.local import programs
from tests.support.cluster import ROOT, Role
from tests.support.commands import free_port, run, users_environment
from tests.support.installing import build_wheel, copy_of_the_project, install, install_alone
from tests.support.waiting import eventually

SECRETS = {"POSTGRES_PASSWORD": "a", "REDIS_PASSWORD": "b", "SECRET_KEY": "c", "FLOWER_BASIC_AUTH": "d:e"}


def from_a_wheel(folder):
    wheel = build_wheel(folder)
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"orchestrator", "locking"}
    assert {"orchestrator/py.typed", "locking/py.typed"} <= set(names)
    return wheel


def from_a_git_url(folder):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "--message", "test"]):
        run(*git, *command, cwd=copy_of_the_project(folder) if command == ["init"] else folder, check=True)
    return f"git+file://{folder}"


@pytest.mark.parametrize(("source", "install"), [(from_a_wheel, install_alone), (from_a_git_url, install)])
@pytest.mark.starts_roles
def test_installed_elsewhere_it_runs_the_readmes_first_example(stack, tmp_path, source, install):
    if source is from_a_git_url and not shutil.which("git"):
        pytest.skip("git is not installed")
    programs_folder = install(source(tmp_path / "source"), tmp_path / "venv")
    readme, project = (ROOT / "README.md").read_text(), tmp_path / "project"
    project.mkdir()
    (project / "tasks.py").write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
    command = re.search(r"^orchestrator run .*", readme, re.MULTILINE)[0]
    assert run("sh", "-c", f"{programs_folder}/{command}", cwd=project, check=True).stdout == "3\n"
    where = run(programs_folder / "python", "-c", "import orchestrator; print(orchestrator.__file__)", cwd=project)
    assert where.stdout.startswith(str(tmp_path))


def compose_config(**secrets):
    compose = programs.fetch("docker-compose>=2", "docker-compose") / "docker-compose"
    return run(compose, "--env-file", "/dev/null", "config", "--format", "json", env=users_environment(**secrets))


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_built_in_secret(missing):
    done = compose_config(**{name: value for name, value in SECRETS.items() if name != missing})
    assert done.returncode and f"set {missing}" in done.stderr


@pytest.mark.starts_roles
def test_the_compose_files_commands_and_health_checks_work_natively(stack, empty, tmp_path):
    services = json.loads(compose_config(**SECRETS).stdout)["services"]
    assert set(services) == {"postgres", "redis", "migrate", "worker", "scheduler", "web", "flower"}
    assert all(each["restart"] and ("healthcheck" in each or name == "migrate") for name, each in services.items())
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}

    ports = {name: str(free_port()) for name in ("8000", "5555", "6379")}
    connection.cursor().execute("CREATE DATABASE compose")

    def native(name, command):
        """On loopback and free ports, in place of the containers' own addresses."""
        words = [
            re.sub(r"(?<=:)(8000|5555)", lambda port: ports[port[0]], word.replace("0.0.0.0", "127.0.0.1"))
            for word in command
        ]
        path = f"{Path(sys.executable).parent}:{programs.redis().parent}:/usr/bin:/bin"
        environment = users_environment(**services[name]["environment"], PATH=path, LC_ALL="C.UTF-8")
        if "DATABASE_URL" in environment:
            environment["DATABASE_URL"] = stack.postgresql.url_of("compose")
            environment["REDIS_URL"] = environment["REDIS_URL"].replace("@redis/", f"@127.0.0.1:{ports['6379']}/")
        return words, environment

    def succeeds(name, command):
        words, environment = native(name, command)
        return run(*words, env=environment).returncode == 0

    roles = []
    try:
        assert succeeds("migrate", services["migrate"]["command"])
        services["redis"]["command"] = [str(programs.redis()), *services["redis"]["command"][1:]]
        services["redis"]["command"] += ["--bind", "127.0.0.1", "--port", ports["6379"]]
        for name in ("redis", "worker", "scheduler", "web", "flower"):
            words, environment = native(name, services[name]["command"])
            roles.append(Role(name, words, tmp_path / name, signal.SIGKILL, env=environment, cwd=ROOT))
        for name in ("worker", "scheduler", "web", "flower"):
            eventually(lambda name=name: succeeds(name, services[name]["healthcheck"]["test"][1:]), name)
        given = json.dumps({"mirror": str(tmp_path / "mirror")})
        assert succeeds("worker", ["orchestrator", "run", "tasks.mirror.publish", "--input", given])
    finally:
        for role in roles:
            role.kill_all()
            print(role.output())
        connection.cursor().execute("DROP DATABASE compose WITH (FORCE)")
