from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connections, transaction


class Elsewhere:
    """Another caller: a thread with a database connection of its own."""

    def __init__(self):
        self._thread = ThreadPoolExecutor(1)

    def begin(self, action, *args, **kwargs):
        return self._thread.submit(action, *args, **kwargs)

    def do(self, action, *args, **kwargs):
        return self.begin(action, *args, **kwargs).result(60)

    @contextmanager
    def transaction(self):
        block = transaction.atomic()
        self.do(block.__enter__)
        try:
            yield
        finally:
            self.do(block.__exit__, None, None, None)

    def close(self):
        self.do(connections.close_all)
        self._thread.shutdown()
