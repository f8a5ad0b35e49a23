"""A relay in front of a server's socket, which can cut a worker off or put it further away."""

import shutil
import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote


class Proxy:
    def __init__(self, target, delay=0):
        self._target, self._delay = str(target), delay
        self._folder = Path(tempfile.mkdtemp(dir="/tmp"))
        self.path = self._folder / target.name
        self._flowing = threading.Event()
        self._flowing.set()
        self._doomed = None
        self._muted_before = 0
        self._closed = threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self._listener.listen(100)
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        """Nothing gets through and nothing is refused, as when a network drops every packet."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def mute(self):
        """The connections that are open now stay so on both sides, and carry nothing more. New ones work."""
        self._muted_before = time.monotonic()

    def lose_answer(self, containing):
        """The next such answer breaks its connection instead of arriving. Returns an event for when it has."""
        self._doomed = containing, threading.Event()
        return self._doomed[1]

    def close(self):
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._folder)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            opened_at = time.monotonic()
            server.connect(self._target)
            replies = threading.Thread(target=self._pump, args=(server, client, opened_at), daemon=True)
            replies.start()
            self._pump(client, server, opened_at, self._delay)
            replies.join()

    def _pump(self, source, sink, opened_at, delay=0):
        with suppress(OSError):
            while data := source.recv(1_000_000):
                time.sleep(delay)
                self._flowing.wait()
                if opened_at < self._muted_before:
                    break
                if (doomed := self._doomed) and doomed[0] in data:
                    self._doomed = None
                    doomed[1].set()
                    break
                sink.sendall(data)
        self._flowing.wait()
        if opened_at < self._muted_before:
            self._closed.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class DatabaseProxy(Proxy):
    def __init__(self, postgresql, delay=0):
        super().__init__(postgresql.sockets / ".s.PGSQL.5432", delay)
        self.url = postgresql.url.replace(quote(str(postgresql.sockets), safe=""), quote(str(self._folder), safe=""))
