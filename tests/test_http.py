"""The HTTP API, on a real `orchestrator web`."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from uuid import UUID

import httpx
import pytest
from django.db import connection, transaction

import orchestrator
from orchestrator.http import bodies
from orchestrator.models import ApiKey, Operation, Process, Task
from orchestrator.operations.processes import send_update
from orchestrator.operations.record import By
from orchestrator.store.redis_link import link
from tests.app import processes, remote, tasks
from tests.support.api import Caller, serve
from tests.support.browser import add_user
from tests.support.commands import run
from tests.support.waiting import eventually, reaches

AT = "2030-01-31T09:00:00Z"
LATER = {"run_after": "1h"}


@pytest.fixture(scope="module")
def web(shared_cluster):
    return serve(shared_cluster)


@pytest.fixture
def caller(running, web):
    with Caller(web.url) as caller:
        yield caller


def test_a_start_has_the_definitions_locks_and_types(caller):
    started = caller.start("near.book", {"shared": ["room:7", "hall"], "labels": {"by": "curl"}}, room="7", at=AT)
    id = started.json()["id"]
    found = caller.read(id, wait=60).json()
    assert (started.status_code, found["state"], found["result"], found["error"]) == (201, "completed", AT, None)
    assert (found["labels"], found["input"]) == ({"room": "7", "by": "curl"}, {"room": 7, "at": AT})
    assert Task.objects.get(id=id).resource_modes == {"room:7": True, "hall": False}
    assert Operation.objects.get(target_id=id).actor == "key tests"


def test_a_repeated_key_and_a_batch(caller):
    first, again = (caller.start("near.counter", {"key": "once", **LATER}) for _ in range(2))
    assert (first.status_code, again.status_code, first.json()["id"]) == (201, 200, again.json()["id"])
    runs = [{"name": tasks.add.name, "input": {"a": a}, "options": {"labels": {"set": "b"}}} for a in (1, 2, "x")]
    refused = caller.post("/api/v1/runs/batch", json={"runs": runs})
    assert (refused.status_code, refused.json()["message"][:20]) == (422, "Item 2: Argument 'a'")
    ids = [each["id"] for each in caller.post("/api/v1/runs/batch", json={"runs": runs[:2]}).json()["runs"]]
    page = caller.get("/api/v1/runs?label=set=b&limit=1").json()
    rest = caller.get(f"/api/v1/runs?label=set=b&limit=1&after={page['next']}").json()
    assert ([each["id"] for each in (*rest["items"], *page["items"])], rest["next"]) == (ids, None)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"name": "near.book", "input": {"room": "x", "at": AT}}, 422, "'room'"),
        ({"name": "near.book", "input": {"room": 1}}, 422, "'at'"),
        ({"name": "near.book", "inputs": {}}, 422, "inputs"),
        ({"name": "near.bok"}, 404, "near.book"),
        ({"name": "orchestrator.bulk"}, 404, "Nothing is named"),
        ({"name": "far.count", "options": {"remote": False}}, 422, "`remote`"),
        ({"name": "far.count", "options": {"timeout": None}}, 422, "`timeout`"),
        ({"name": "far.count", "options": {"run_after": "soon"}}, 422, "`run_after`"),
        ({"name": "far.anything", "input": {"a": "x" * 3_000_000}}, 413, "2 MB"),
        ({"name": "far.anything", "input": {"a": float("nan")}}, 422, "nan"),
        ({"name": "a\0"}, 422, "NUL"),
        ([], 422, "The body"),
    ],
)
def test_a_bad_start_names_its_cause(caller, body, status, words):
    reply = caller.post("/api/v1/runs", content=json.dumps(body))
    assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text


def test_bodies_as_tools_send_them(caller):
    text = json.dumps({"name": tasks.echo.name, "input": {"value": '\\"' + "[" * 500}})
    for content in (text.encode("utf-8-sig"), text.encode("utf-16"), (each.encode() for each in text)):
        reply = caller.post(
            "/api/v1/runs", content=content, headers={"Content-Type": "application/x-www-form-urlencoded"}
        )
        assert orchestrator.get(reply.json()["id"]).result(60) == '\\"' + "[" * 500


@pytest.mark.parametrize(("size", "sent"), [(10**9, b""), (bodies.most_bytes(), b"[" * 2 * bodies.CHUNK)])
def test_a_body_past_a_limit_is_refused_before_it_has_come(caller, web, size, sent):
    with socket.create_connection(("127.0.0.1", web.port), 30) as line:
        head = f"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {caller.secret}\r\n"
        line.sendall(f"{head}Content-Length: {size}\r\n\r\n".encode() + sent)
        assert line.recv(12) == b"HTTP/1.1 413"


def test_clients_that_stall_hold_up_nobody(caller, web):
    with ExitStack() as stack:
        for _ in range(20):
            line = stack.enter_context(socket.create_connection(("127.0.0.1", web.port)))
            line.sendall(b"POST /conductor/api/token HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
        assert caller.get("/api/v1/runs", timeout=25).status_code == 200


def test_messages_and_operations(caller):
    id = caller.start("near.counter").json()["id"]
    assert caller.do(id, "update", name="add", payload=5).json() == {"result": 5}
    assert caller.do(id, "update", name="add", payload=-1).json() == {"error": "REJECTED", "message": "only upwards"}
    assert caller.do(id, "query", name="total").json() == {"result": 5}
    assert caller.read(id, "/why").json()["causes"][0]["kind"] == "signal"
    assert caller.post(f"/api/v1/runs/{id}/pause").json()["applied"]
    assert caller.do(id, "update", name="add", payload=1, timeout=0.05).status_code == 202
    assert [caller.do(id, each).status_code for each in ("pause", "fail", "reset", "resume")] == [409, 409, 422, 200]
    assert [caller.do(id, "signal", name="stop", payload=10, key="k").json()["applied"] for _ in "12"] == [True, False]
    assert caller.read(id, wait="1m").json()["result"] == 16
    assert [each["name"] for each in caller.read(id, "/steps").json()["items"]] == ["stop"]
    assert caller.do(id, "purge", reason="tidy").json()["applied"]
    assert "was purged by key tests" in caller.read(id).json()["message"]

    sleeper = processes.sleeper.enqueue(86400)
    eventually(lambda: sleeper.waiting_for)
    caller.do(sleeper.id, "move-timer", timer=sleeper.steps[0].name, at="now").raise_for_status()
    sleeper.result(60)
    id = caller.start(tasks.add.name, LATER, a=1).json()["id"]
    assert caller.do(id, "complete", result="x").status_code == 422
    caller.do(id, "change", run_after=0, timeout="5m").raise_for_status()
    assert (orchestrator.get(id).result(60), Task.objects.get(id=id).timeout) == (2, 300)


def test_only_a_key_in_use_gives_access(running, web, cli):
    made = cli("api-key", "create", "shop", "--can", "Read, start", "--json")
    assert made["secret"] not in str(cli("api-key", "list", "--json")) + str(list(ApiKey.objects.values()))
    assert "write" in cli("api-key", "create", "bad", "--can", "write", status=1)
    add_user("operator", "operate")
    with httpx.Client(base_url=web.url, trust_env=False) as client:
        login = {"username": "operator", "password": "operator"}
        client.post(
            "/admin/login/", data={**login, "csrfmiddlewaretoken": client.get("/admin/login/").cookies["csrftoken"]}
        )
        assert client.get("/admin/orchestrator/task/").status_code == 200
        for path in ("api/v1/runs", "api/v1/openapi.json", "api/v1/nothing", "conductor/api/tasks/poll/far.count"):
            assert {client.request(method, path).status_code for method in ("GET", "POST", "PUT")} == {401}
        client.headers["Authorization"] = f"bearer {made['secret']}"
        id = client.post("/api/v1/runs", json={"name": "near.counter", "options": LATER}).json()["id"]
        assert client.post(f"/api/v1/runs/{id}/cancel").status_code == 403
        assert client.get("/conductor/api/tasks/poll/far.count").status_code == 403
        cli("api-key", "revoke", made["id"])
        assert client.get("/api/v1/runs").status_code == 401


def test_a_key_learns_nothing_of_work_outside_its_names(running, web):
    holder = processes.holder.enqueue("room:9", "holder")
    eventually(lambda: holder.waiting_for == "signal")
    relay = remote.relay.enqueue(["a"])
    eventually(lambda: relay.steps)
    with Caller(web.url, names="near.*") as near, Caller(web.url, names="far.py*") as far:
        id = near.start("near.book", room=9, at=AT).json()["id"]
        paths = (
            "runs",
            "why",
            "openapi.json",
            f"runs/{id}",
            f"runs/{id}/why",
            f"runs/{relay.id}/steps",
            f"runs/{relay.id}",
        )
        seen = "".join(near.get(f"/api/v1/{path}").raise_for_status().text for path in paths)
        seen += near.do(relay.id, "reset", step="none").text
        assert not [each for each in (holder.id, holder.name, relay.steps[0].id, "far.python") if each in seen]
        assert "near.book" in seen and "room:9" in seen
        missing = near.read("01900000-0000-7000-8000-000000000000")
        assert {(each.status_code, each.text) for each in (near.read(holder.id), near.do(holder.id, "cancel"))} == {
            (404, missing.text)
        }
        assert near.start(holder.name).text == near.start("no such name").text
        step = relay.steps[0].id
        far.do(step, "cancel"), reaches(relay, "failed")
        assert relay.id not in far.read(step).text + far.do(step, "retry").text
    holder.terminate()


def test_500_wait_without_a_connection_each_and_the_admin_answers(caller, web):
    handle = remote.counter.enqueue()
    headers = f"Host: localhost\r\nAuthorization: Bearer {caller.secret}"
    request = f"GET /api/v1/runs/{handle.id}?wait=120 HTTP/1.1\r\n{headers}\r\n\r\n"

    def backends():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            return cursor.fetchone()[0]

    before = backends()
    with ExitStack() as stack:
        lines = [stack.enter_context(socket.create_connection(("127.0.0.1", web.port), 90)) for _ in range(500)]
        for line in lines:
            line.sendall(request.encode())
        eventually(lambda: sum(each["sub"] == "1" for each in link().client.client_list("pubsub")) >= 500)
        assert caller.get("/admin/login/").status_code == 200
        assert backends() < before + 25
        handle.signal("stop", 1)
        assert {line.recv(12) for line in lines} == {b"HTTP/1.1 200"}


def test_the_description_has_each_input_and_schemathesis_finds_no_fault(running, web, tmp_path):
    with Caller(web.url, names="far.*,near.book,near.counter") as caller:
        schemas = caller.get("/api/v1/openapi.json").json()["components"]["schemas"]
        book = next(each for each in schemas["Start"]["oneOf"] if each["title"] == "near.book")["properties"]["input"]
        assert (book["required"], book["properties"]["at"]["format"]) == (["room", "at"], "date-time")
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = (
            "--checks",
            checks,
            "--seed",
            "1",
            "--request-timeout",
            "60",
            "--max-examples",
            "10",
            "--phases",
            "coverage,fuzzing",
        )
        for id in (remote.counter.enqueue().id, remote.count.enqueue().id):
            # A real id, or no request would get past its look-up. And no wait.
            settings = f'[parameters]\n"path.id" = "{id}"\n"query.wait" = "0"\n'
            (tmp_path / "schemathesis.toml").write_text(settings)
            arguments = (
                "run",
                f"{web.url}/api/v1/openapi.json",
                "-H",
                f"Authorization: Bearer {caller.secret}",
                *options,
            )
            run(
                sys.executable,
                "-m",
                "schemathesis.cli",
                *arguments,
                "--exclude-path-regex",
                "(update|purge)$",
                cwd=tmp_path,
                check=True,
            )
    assert "Traceback" not in web.output()


def test_a_201_says_where_its_run_is(caller):
    start = {"name": tasks.add.name, "input": {"a": 1}}
    one, batch = caller.post("/api/v1/runs", json=start), caller.post("/api/v1/runs/batch", json={"runs": [start] * 2})
    assert caller.get(one.headers["Location"]).json()["id"] == one.json()["id"]
    assert caller.get(batch.headers["Location"]).json()["id"] == batch.json()["runs"][0]["id"]


def test_head_is_answered_as_get_is(caller):
    id = caller.start("near.counter", LATER).json()["id"]
    for path in ("openapi.json", "runs", "why", f"runs/{id}", f"runs/{id}/steps", f"runs/{id}/why", "runs/nothing"):
        head, get = caller.head(f"/api/v1/{path}"), caller.get(f"/api/v1/{path}")
        assert (head.status_code, head.headers["Content-Type"]) == (get.status_code, get.headers["Content-Type"]), path


def test_a_request_gives_up_on_an_open_transaction(caller):
    process = remote.counter.using(run_after=3600).enqueue()
    with ThreadPoolExecutor() as pool, transaction.atomic():
        Process.objects.select_for_update().get(id=process.id), tasks.add.using(key="taken").enqueue(1)
        send_update(UUID(process.id), By(), "add", 1, "taken")
        replies = [
            pool.submit(caller.do, process.id, "cancel"),
            pool.submit(caller.do, process.id, "update", name="add", payload=1, key="taken"),
            pool.submit(caller.start, tasks.add.name, {"key": "taken"}, a=1),
        ]
        assert [each.result(60).status_code for each in replies] == [503] * 3
