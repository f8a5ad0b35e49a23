"""Lets `orchestrator web` have a thread for each waiting caller, and database connections for only a few."""

import io
import queue
import select
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, connections
from django.http import HttpRequest

from orchestrator.conf import settings
from orchestrator.store import database, silence

AT_WORK = 8
"""So many of the project's own requests run at once, and as many of the API's."""
MOST_WAITING = 1000
THREADS = MOST_WAITING + 200
SMALL_BODY, TIME_TO_SEND = 65_536, 30.0
LOCK_WAIT = 3.0
TURN = "orchestrator.turn"

_room_to_wait = threading.Semaphore(MOST_WAITING)
_lendable: queue.LifoQueue[Any] = queue.LifoQueue()
for _ in range(AT_WORK):
    _lendable.put(None)


class _Turn:
    _turns = threading.Semaphore(AT_WORK)
    _is_taken = False

    def take(self) -> None:
        self._is_taken = self._is_taken or self._turns.acquire()

    def leave(self) -> None:
        if self._is_taken:
            self._is_taken = False
            self._turns.release()


def taking_turns(application: Callable[..., Iterable[bytes]]) -> Callable[..., Iterable[bytes]]:
    def serve(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        environ["gunicorn.socket"].settimeout(TIME_TO_SEND)  # for each read of the body, whoever reads it
        try:
            return serve_in_turn(environ, start_response)
        finally:
            environ["gunicorn.socket"].settimeout(None)

    def serve_in_turn(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            _receive_small_body(environ)
        except OSError:
            start_response("408 Request Timeout", [("Content-Length", "0")])
            return []
        turn = environ[TURN] = _Turn()
        turn.take()
        try:
            return application(environ, start_response)
        finally:
            turn.leave()

    return serve


def _receive_small_body(environ: dict[str, Any]) -> None:
    """Before its turn, or a few clients that stall would hold up all the others."""
    if 0 < (size := int(environ.get("CONTENT_LENGTH") or 0)) <= SMALL_BODY:
        environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read(size))


class Desk:
    """An API request's use of the database. If it can, it trades its turn for a connection that stays open."""

    def __init__(self, request: HttpRequest) -> None:
        self._own: Any = database.connection()
        self._lent: Any = None
        self._turn: _Turn | None = request.META.get(TURN)
        # A middleware that has connected may have set a tenant, which the request must keep and no other must get.
        self._borrows = (
            self._turn and self._own.connection is None and not self._own.settings_dict["OPTIONS"].get("pool")
        )

    def __enter__(self) -> "Desk":
        if self._turn and self._borrows:
            self._turn.leave()
            self._lent = _lendable.get() or _new_connection()
            self._lent.inc_thread_sharing()
            connections[settings().database] = self._lent
        elif self._turn:
            self._turn.take()
        return self

    def __exit__(self, *_: object) -> None:
        if self._borrows:
            connections[settings().database] = self._own
            if self._lent.errors_occurred:
                self._lent.errors_occurred = False
                with suppress(Error):
                    self._lent.close()
            self._lent.dec_thread_sharing()
            _lendable.put(self._lent)

    @contextmanager
    def given_up(self) -> Iterator[None]:
        """For a wait."""
        self.__exit__()
        for each in connections.all(initialized_only=True):
            if each.connection is not None and not each.in_atomic_block:
                each.close()
        if self._turn:
            self._turn.leave()
        try:
            yield
        finally:
            self.__enter__()


def _new_connection() -> Any:
    """Its statements are watched for good, since a request that has waited may go on with another connection."""
    connection = connections.create_connection(settings().database)
    connection.execute_wrappers.append(silence.watch_statement)
    return connection


@contextmanager
def brief_transaction() -> Iterator[None]:
    """A request that waits for a lock keeps one of the few connections, so it soon gives up, with a 503."""
    with database.atomic():
        database.limit_lock_waits(LOCK_WAIT)
        yield


@contextmanager
def patience(seconds: float) -> Iterator[float]:
    """Gives 0 when so many wait already that no thread would be left for the admin."""
    may_wait = seconds > 0 and _room_to_wait.acquire(blocking=False)
    try:
        yield seconds if may_wait else 0
    finally:
        if may_wait:
            _room_to_wait.release()


def is_connected(request: HttpRequest) -> bool:
    """False only if the server can tell that the client has gone."""
    if (client := request.META.get("gunicorn.socket")) is None:
        return True
    try:
        readable = select.poll()
        readable.register(client, select.POLLIN)
        return not readable.poll(0) or bool(socket.socket.recv(client, 1, socket.MSG_PEEK))
    except (OSError, ValueError):
        return False
