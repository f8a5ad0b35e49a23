"""A request's body is read whole or refused, under each kind of web server."""

import io
import json
import socket
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django.core.asgi import get_asgi_application
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application

from orchestrator.http import serving
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from tests.app.tasks import echo

BODY = json.dumps({"result": 7}).encode()


@pytest.fixture
def login(empty):
    return {"Authorization": f"Bearer {api_keys.create('tests', ['operate'], ['*'], By())[1]}"}


@pytest.fixture
def runserver():
    """A connection to the server that `runserver` starts."""
    with ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        server.set_app(get_wsgi_application())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with closing(HTTPConnection(*server.server_address, timeout=60)) as connection:
            yield connection
        server.shutdown()


@pytest.mark.parametrize("length", [{}, {"Content-Length": "0"}])
def test_runserver_refuses_a_chunked_body(login, runserver, length):
    handle, headers = echo.enqueue(1), {**login, **length, "Transfer-Encoding": "chunked"}
    runserver.request(
        "POST", f"/api/v1/runs/{handle.id}/complete", b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY), headers
    )
    assert runserver.getresponse().status == 411
    assert handle.state == "waiting"


def test_a_body_that_never_came_is_not_taken_for_an_empty_one(login, runserver):
    handle = echo.enqueue(1)
    runserver.request("POST", f"/api/v1/runs/{handle.id}/complete", headers={**login, "Content-Length": "13"})
    runserver.sock.shutdown(socket.SHUT_WR)
    assert b"ended after 0 of its 13 bytes" in runserver.getresponse().read()
    assert handle.state == "waiting"


def test_a_body_with_neither_length_nor_chunks_is_read(login, client):
    """As HTTP/2 sends it."""
    handle, stream = echo.enqueue(1), {"wsgi.input": io.BytesIO(BODY), "wsgi.input_terminated": True}
    client.generic("POST", f"/api/v1/runs/{handle.id}/complete", headers=login, **stream)
    assert handle.result(0) == 7


def test_asgi_reads_a_chunked_body(login):
    handle = echo.enqueue(1)
    headers = {"host": "localhost", "transfer-encoding": "chunked", "authorization": login["Authorization"]}
    scope = {"type": "http", "method": "POST", "path": f"/api/v1/runs/{handle.id}/complete"}

    async def send():
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        server = ApplicationCommunicator(get_asgi_application(), {**scope, "headers": encoded})
        await server.send_input({"type": "http.request", "body": BODY[:5], "more_body": True})
        await server.send_input({"type": "http.request", "body": BODY[5:]})
        await server.wait(60)

    async_to_sync(send)()
    assert handle.result(0) == 7


def test_web_gives_up_on_a_large_body_that_stalls(monkeypatch):
    monkeypatch.setattr(serving, "TIME_TO_SEND", 0.01)
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rb") as stream, pytest.raises(TimeoutError):
        environ = {"gunicorn.socket": ours, "wsgi.input": stream, "CONTENT_LENGTH": str(10 * serving.SMALL_BODY)}
        serving.taking_turns(lambda environ, _: environ["wsgi.input"].read())(environ, None)
