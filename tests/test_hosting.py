"""Real hosts' Redis servers, containers and proxies."""

import asyncio
import os
import re
import signal
import subprocess
import sys

import httpx
import psutil
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from redis import Redis

from orchestrator import machine, redis_address
from orchestrator.checks import check_settings
from orchestrator.conf import settings as own_settings
from orchestrator.local import programs
from orchestrator.store.redis_link import link
from tests.app import tasks
from tests.support import journal
from tests.support.api import serve
from tests.support.browser import add_user
from tests.support.cluster import ROOT, Role
from tests.support.commands import ORCHESTRATOR, fetch, free_port, run
from tests.support.waiting import eventually


def start_redis(cluster, *options, port=None, config=None):
    port = port or free_port()
    folder = cluster.folder / str(port)
    folder.mkdir(), (folder / "conf").write_text(config or "")
    command = [programs.redis(), folder / "conf", "--port", port, "--bind", "127.0.0.1", "--dir", folder, *options]
    server = Role("redis", list(map(str, command)), folder / "log", signal.SIGKILL, env={**os.environ, "LC_ALL": "C"})
    cluster.roles.append(server)
    server.wait_until(lambda: re.search("Ready to accept|Sentinel ID", server.output()))
    server.port = port
    return server


def use(cluster, configure, url):
    configure(REDIS_URL=url)
    return {"ORCHESTRATOR_REDIS_URL": url}


def test_a_sentinel_failover_under_load(cluster, configure, cli):
    secured = "--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", "0"
    primary = start_redis(cluster, *secured)
    replica = start_redis(cluster, *secured, "--replicaof", "127.0.0.1", primary.port)
    eventually(lambda: Redis(port=replica.port, password="pw").info()["master_link_status"] == "up")
    config = f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel auth-pass main pw\nrequirepass other\n"
    sentinel = start_redis(cluster, "--sentinel", config=f"{config}sentinel down-after-milliseconds main 1000")
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"  # the first is down
    route = use(cluster, configure, f"sentinel://:pw@{hosts}/main/2?sentinel_password=other")
    cluster.scheduler(**route), cluster.worker(slots=3, **route)
    eventually(lambda: "+slave" in sentinel.output())
    tags, locked = [str(n) for n in range(300)], tasks.job.using(exclusive="A")
    handles = locked.enqueue_many({"tag": tag, "seconds": 0.01} for tag in tags[:200])
    journal.seen("50")
    primary.kill_all()
    handles += [locked.enqueue(tag) for tag in tags[200:]]
    assert asyncio.run(handles[-1].aresult(90)) == tags[-1] and "+switch-master" in sentinel.output()
    assert journal.story() == [f"{tag} {event}" for tag in tags for event in ("start", "end")]
    eventually(lambda: cluster.roles[-1].output().count("Connected to") > 1)
    cli("health")


def test_options_in_the_url_and_a_platforms_variables(cluster, configure, cli):
    key, certificate, port = cluster.folder / "key", cluster.folder / "certificate", free_port()
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=x",
        "-keyout",
        key,
        "-out",
        certificate,
        check=True,
    )
    tls = "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    start_redis(cluster, *tls)
    options = "ssl_cert_reqs=CERT_NONE&health_check_interval=30&socket_timeout=0.1&decode_responses=False"
    route = use(cluster, configure, f"valkeys://127.0.0.1:{port}/1?{options}")
    route.update(WEB_CONCURRENCY="auto", FLOWER_PORT="tcp://10.0.0.1:5555", CELERY_RESULT_BACKEND="django-db", PORT="x")
    flower_port = free_port()
    cluster.start("flower", "--bind", f":{flower_port}", FLOWER_BASIC_AUTH="a:b", **route)
    cluster.scheduler(**route), cluster.worker(**route), serve(cluster, **route)
    assert tasks.add.enqueue(1).result(60) == 2
    eventually(lambda: fetch(f"http://127.0.0.1:{flower_port}/healthcheck"))
    assert "Traceback" not in cluster.logs()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://h?colour=red", "colour is not supported"),
        ("redis://h?ssl_cert_reqs=none", "needs rediss://"),
        ("rediss://h?ssl_cert_reqs=maybe", "must be one of"),
        ("redis://:hunter/2@h/0", "percent-encoded"),
        ("sentinel://a,b/0", "name the master"),
        ("redis://a:1,b:1", "Cluster"),
        ("h:6379", "must look like"),
    ],
)
def test_a_url_that_cannot_work_is_refused(configure, url, cause):
    configure(REDIS_URL=url)
    with pytest.raises(ImproperlyConfigured, match=cause) as refusal:
        own_settings()
    assert "hunter" not in str(refusal.value)


@pytest.mark.parametrize("url", ["redis://u:p@h:1/2", "rediss://h?ssl_cert_reqs=none", "rediss+sentinel://a,b/main/1"])
def test_valkeys_schemes_mean_the_same(url):
    assert redis_address.parse(url.replace("redis", "valkey")) == redis_address.parse(url)


def test_a_valkey_cache_in_our_database_is_named(configure, settings):
    configure(REDIS_URL="redis://localhost/2")
    settings.CACHES = {"default": {"BACKEND": "django_valkey.cache.ValkeyCache", "LOCATION": "valkey://localhost/2"}}
    assert "orchestrator.W003" in [each.id for each in check_settings()]


@pytest.mark.parametrize("fault", ["no channels", "a replica"])
def test_a_redis_that_answers_but_refuses_work(cluster, configure, cli, fault):
    server = start_redis(cluster)
    rules = re.search(r"ACL SETUSER orchestrator on >PASSWORD (.*)", (ROOT / "docs/deployment.md").read_text())[
        1
    ].split()
    admin = Redis(port=server.port)
    mend = ("ACL", "SETUSER", "own", "on", ">pw", *rules)
    admin.execute_command(*mend)
    admin.execute_command(
        *("ACL", "SETUSER", "own", "resetchannels")
        if fault == "no channels"
        else ("REPLICAOF", "127.0.0.1", free_port())
    )
    route = use(cluster, configure, f"redis://own:pw@127.0.0.1:{server.port}/1")
    cluster.scheduler(**route)
    worker, handle = cluster.worker(slots=1, wait=False, **route), tasks.add.enqueue(1)
    assert "FAIL  redis: Redis answers, but refuses work" in cli("health", status=1)

    def refusals():
        return sum(each["count"] for each in admin.info("errorstats").values())

    eventually(lambda: "Redis is away" in worker.output())
    enough = refusals() + 40
    eventually(lambda: refusals() > enough)
    assert worker.output().count("\n") < 8, worker.output()
    admin.execute_command(*mend), admin.replicaof("NO", "ONE")
    cluster.wait_until_up()
    assert handle.result(60) == 2


def test_every_script_declares_a_key(empty, stack):
    with Redis.from_url(stack.redis.url, decode_responses=True).monitor() as monitor:
        link().prove(), link().client.echo("end")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO end")
        assert {each.split()[2] for each in commands if each.startswith("EVALSHA")} == {"1"}


@pytest.mark.skipif(
    subprocess.run("unshare -rpf true", shell=True, capture_output=True).returncode, reason="no namespaces"
)
def test_as_process_1_it_waits_for_postgresql_and_stops_on_sigterm(cluster):
    nowhere = cluster.environment(DATABASE_URL=f"postgres://u@127.0.0.1:{free_port()}/d")
    command = ["unshare", "-rpf", "--kill-child", *ORCHESTRATOR, "worker"]
    cluster.roles.append(role := Role("first", command, cluster.folder / "log", signal.SIGKILL, env=nowhere))
    role.wait_until(lambda: "Waiting for PostgreSQL" in role.output())
    psutil.Process(role.process.pid).children()[0].terminate()
    assert role.process.wait(60) == 143


def test_roles_wait_for_postgresql_but_not_for_a_right_password(cluster):
    def start():
        for role in (cluster.worker(wait=False), cluster.start("migrate")):
            role.wait_until(lambda role=role: "Waiting for PostgreSQL" in role.output())

    cluster.restart_postgresql(meanwhile=start)
    assert (tasks.add.enqueue(1).result(60), cluster.roles[1].process.wait(60)) == (2, 0)
    wrong = re.sub(":\\w+@", ":wrong@", cluster.stack.postgresql.url)
    assert "password authentication" in run(*ORCHESTRATOR, "worker", env=cluster.environment(DATABASE_URL=wrong)).stderr


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_follow_the_container(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in {"../../../proc/self/cgroup": "0::/pod/own", **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert machine.cores(tmp_path) == cores


def test_logins_behind_a_tls_proxy(cluster):
    add_user("operator", "operate")
    url = serve(cluster, ALLOWED_HOSTS=".example.com, https://admin.example.org:8443/").url

    def log_in(host, origin, **headers):
        with httpx.Client(base_url=url, headers={"Host": host, **headers}, trust_env=False) as client:
            token = re.search(r"csrftoken=(\w+)", client.get("/admin/login/").headers["Set-Cookie"])[1]
            login = {"username": "operator", "password": "operator", "csrfmiddlewaretoken": token}
            reply = client.post("/admin/login/", data=login, headers={"Origin": origin, "Cookie": f"csrftoken={token}"})
        return reply.status_code, {"Secure" in each for each in reply.headers.get_list("Set-Cookie")}

    forwarded = {"X-Forwarded-Proto": "https"}
    assert log_in("ops.example.com", "https://ops.example.com", **forwarded) == (302, {True})
    assert log_in("ops.example.com", "https://ops.example.com:8443") == (302, {True})
    assert log_in("localhost:8000", "https://admin.example.org:8443") == (302, {True})
    assert log_in("ops.example.com", "http://ops.example.com") == (302, {False})
    assert log_in("ops.example.com", "https://blog.example.com", **forwarded)[0] == 403


def test_tokens_work_under_login_required_middleware(empty, configure, settings):
    configure(METRICS_TOKEN="t")
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    assert Client().get("/metrics", headers={"Authorization": "Bearer t"}).status_code == 200
    assert Client().get("/api/v1/runs").status_code == 401


def test_where_billiard_would_spawn(cluster):
    (cluster.folder / "sitecustomize.py").write_text("import billiard; billiard.set_start_method('spawn')")
    cluster.worker(PYTHONPATH=f"{cluster.folder}:{ROOT}")
    assert tasks.add.enqueue(1).result(60) == 2


def test_traps_are_named(tmp_path, monkeypatch, cluster):
    (tmp_path / "psycopg2.py").touch(), monkeypatch.syspath_prepend(tmp_path)
    assert "orchestrator.W006" in [each.id for each in check_settings()]
    if sys.version_info < (3, 12):
        (folder := tmp_path / "django_tasks-0.11.dist-info").mkdir()
        (folder / "METADATA").write_text("Name: django-tasks\nVersion: 0.11")
        environment = cluster.environment(PYTHONPATH=f"{tmp_path}:{ROOT}")
        assert "0.12 or later" in run(sys.executable, "-c", "import orchestrator.backend", env=environment).stderr
