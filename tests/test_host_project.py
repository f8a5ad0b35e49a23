"""A project from `django-admin startproject`, with a Celery app of its own, that follows docs/django.md."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import psycopg
import pytest
from django.db import connection

from orchestrator.checks import check_deployment
from orchestrator.local import programs
from orchestrator.local.home import server_account
from tests.app.processes import fork, holder
from tests.app.tasks import add, writer
from tests.support import journal
from tests.support.cluster import ROOT, Role
from tests.support.commands import fetch, free_port, run, users_environment
from tests.support.installing import build_wheel, install
from tests.support.waiting import eventually

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
HOST_FILES = {
    "mysite/settings.py": """
import os, dj_database_url
INSTALLED_APPS += ["shop"]
AUTH_USER_MODEL, TIME_ZONE = "shop.Customer", "Asia/Kathmandu"
POSTGRESQL = {**dj_database_url.parse(os.environ["HOST_DATABASE"]), "ATOMIC_REQUESTS": not os.environ.get("ALIAS")}
DATABASES[os.environ.get("ALIAS", "default")] = POSTGRESQL
CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"] + "?db=1"}}
CELERY_BEAT_SCHEDULE = {"own": {"task": "tasks.own", "schedule": 0.5, "args": ["beat"]}}
""",
    "mysite/__init__.py": """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
celery_app = Celery("mysite")
celery_app.config_from_object("django.conf:settings", namespace="CELERY")
celery_app.conf.imports = ["tasks"]
""",
    "tasks.py": """
from pathlib import Path
from celery import shared_task
@shared_task
def own(name):
    Path(name + ".ran").touch()
""",
    "shop/models.py": """
from django.contrib.auth.models import AbstractUser
class Customer(AbstractUser):
    pass
""",
}
MORE_TASKS = """
@task
def uses_the_host() -> str:
    import tasks
    from django.core.cache import cache
    tasks.own.delay("body")
    cache.clear()
    return cache.get_or_set("a", "cached")
"""
ASYNC_VIEW = """
from django.db import transaction
from shop.tasks import uses_the_host
@transaction.non_atomic_requests
async def waits(request):
    return JsonResponse(await (await uses_the_host.aenqueue()).aresult(60), safe=False)
urlpatterns += [path("waits/", waits)]
"""


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return install(build_wheel(folder / "dist"), folder / "venv")


@pytest.mark.parametrize("alias", [None, "jobs"], ids=["as documented", "on an alias beside SQLite"])
@pytest.mark.starts_roles
def test_a_host_project(cluster, installed, tmp_path, alias):
    stack, project, port = cluster.stack, tmp_path / "project", free_port()
    connection.cursor().execute("CREATE DATABASE host")
    environment = users_environment(
        PATH=f"{installed}:{os.environ['PATH']}",
        HOST_DATABASE=stack.postgresql.url_of("host"),
        REDIS_URL=stack.redis.url,
        CELERY_BROKER_URL=f"redis+socket://{stack.redis.socket}?virtual_host=2",
        **({"ALIAS": alias} if alias else {}),
    )

    def do(command):
        return run(*shlex.split(command), cwd=project, env=environment, check=True).stdout

    def keep_running(command):
        log = tmp_path / f"host-{len(cluster.roles)}.log"
        cluster.roles.append(Role(command, shlex.split(command), log, signal.SIGKILL, cwd=project, env=environment))

    project.mkdir()
    do("python -m django startproject mysite .")
    do("python manage.py startapp shop")
    for name, text in HOST_FILES.items():
        append(project / name, text)
    do("python manage.py makemigrations shop")

    guide = (ROOT / "docs/django.md").read_text().partition("\n## ")[0]
    for name, text in re.findall(r"```py\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        append(project / name, f"\n{text}")
    append(project / "shop/tasks.py", MORE_TASKS)
    append(project / "mysite/urls.py", ASYNC_VIEW)
    append(project / "mysite/settings.py", "ORCHESTRATOR['SCHEDULES']['restock']['every'] = 1\n")
    if alias:
        append(project / "mysite/settings.py", f"ORCHESTRATOR['DATABASE'] = {alias!r}\n")
        do("python manage.py orchestrator migrate")
    try:
        for command in re.findall(r"^python manage.py [^#\n]*", guide, re.MULTILINE):
            (do if "migrate" in command else keep_running)(command)
        keep_running(f"python manage.py runserver --noreload {port}")
        keep_running("python -m celery -A mysite.celery_app worker --beat -c 1")
        other_project = add.enqueue(1)

        site = f"http://127.0.0.1:{port}"
        eventually(lambda: fetch(site))
        id = json.loads(fetch(f"{site}/reserve/7/")[1])["task"]
        assert fetch(f"{site}/waits/") == (200, '"cached"')
        eventually(lambda: (project / "body.ran").exists() and (project / "beat.ran").exists())
        assert json.loads(do(f"python manage.py orchestrator show {id} --json"))["result"] == "reserved 7"
        eventually(lambda: json.loads(do("python manage.py orchestrator list --json --kind process --state completed")))
        assert other_project.state == "waiting"

        pages = """
from django.test import Client; from shop.models import Customer
client = Client(SERVER_NAME='localhost'); client.force_login(Customer.objects.create_superuser('a'))
root = '/admin/orchestrator/'
pages = 'overview/', 'process/', 'schedule/', 'operation/', 'task/ID/change/'
print([client.get(root + page).status_code for page in pages])
print(client.post(root + 'task/ID/do/purge/', {'submitted': 'confirm', 'reason': 'x'}).status_code)
""".replace("ID", id)
        assert do(shlex.join(["python", "manage.py", "shell", "-v0", "-c", pages])) == f"{[200] * 5}\n302\n"
    finally:
        for role in cluster.roles:
            role.kill_all()
        connection.cursor().execute("DROP DATABASE host WITH (FORCE)")


def start_pgbouncer(cluster, mode, more=""):
    """Returns the environment for a program that goes through it."""
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed")
    postgresql = cluster.stack.postgresql
    folder, password = postgresql.sockets, cluster.stack.secrets["database"]
    (folder / ".s.PGSQL.6432").unlink(missing_ok=True)
    (folder / "users").write_text(f'"orchestrator" "{password}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={folder} port=5432\n[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\n"
        f"auth_type = scram-sha-256\nauth_file = {folder}/users\npool_mode = {mode}\ndefault_pool_size = 3\n{more}"
    )
    command = [PGBOUNCER, folder / "pgbouncer.ini"]
    cluster.roles.append(
        Role("PgBouncer", command, cluster.folder / "pgbouncer", signal.SIGKILL, cwd="/", **server_account())
    )
    cluster.roles[0].wait_until((folder / ".s.PGSQL.6432").exists)
    return {"DATABASE_URL": postgresql.url.replace(":5432/", ":6432/")}


@pytest.mark.parametrize(
    ("mode", "more", "leaks"),
    [("transaction", "", True), ("transaction", "server_round_robin = 1", True), ("session", "", False)],
)
def test_the_deploy_check_warns_just_where_a_setting_reaches_another_client(cluster, monkeypatch, mode, more, leaks):
    url = start_pgbouncer(cluster, mode, more)["DATABASE_URL"]
    with psycopg.connect(url, autocommit=True) as one, psycopg.connect(url, autocommit=True) as other:
        one.execute("SET app.tenant = 'a'")
        assert (other.execute("SELECT current_setting('app.tenant', true)").fetchone() == ("a",)) == leaks
    with monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "PORT", 6432)
        assert ("orchestrator.W007" in [each.id for each in check_deployment()]) == leaks


def test_through_pgbouncer_in_transaction_mode(cluster):
    pooled = start_pgbouncer(cluster, "transaction")
    cluster.scheduler(**pooled), cluster.worker(slots=4, **pooled)

    held, written = holder.enqueue("A", "held"), writer.using(exclusive="A", run_after=0.1).enqueue("written")
    assert fork.enqueue(200).result(60) == 200 * 199
    run(
        sys.executable,
        "-m",
        "orchestrator",
        "signal",
        "--name",
        holder.name,
        "--signal",
        "go",
        "--yes",
        env=cluster.environment(**pooled),
        check=True,
    )
    held.result(60), written.result(60)
    assert journal.starts().count("written") == 1 and "WARNING" not in cluster.logs()


def test_redis_over_tls_with_a_password(cluster, settings):
    port, (key, certificate) = free_port(), (cluster.folder / name for name in ("key.pem", "certificate.pem"))
    names = "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    options = f"--port 0 --bind 127.0.0.1 --tls-port {port} --tls-cert-file {certificate}"
    options += f" --tls-key-file {key} --tls-auth-clients no --requirepass p@ss/w"
    redis = Role(
        "Redis",
        [programs.redis(), *options.split()],
        cluster.folder / "tls",
        signal.SIGKILL,
        cwd=cluster.folder,
        env={"LC_ALL": "C"},
    )
    cluster.roles.append(redis)
    redis.wait_until(lambda: "Ready to accept" in redis.output())
    url = f"rediss://:p%40ss%2Fw@localhost:{port}/3?ssl_ca_certs={certificate}"
    before, settings.ORCHESTRATOR = settings.ORCHESTRATOR, {"REDIS_URL": url}
    cluster.worker(ORCHESTRATOR_REDIS_URL=url)
    assert fork.enqueue(3).result(60) == 6
    settings.ORCHESTRATOR = before
