"""Shows `store.silence` every wait of a role's connections.

Django's execute wrappers see no COMMIT and no fetch, and cannot tell a long transfer from silence. All of those pass
through `Connection.wait`, which drives a generator with the socket's readiness, or with 0 when a poll has timed out.
"""

import time
import weakref
from collections.abc import Generator
from typing import Any

from django.db.backends.signals import connection_created

from orchestrator.conf import settings
from orchestrator.store import silence


def install() -> None:
    silence.watches_every_wait = True
    connection_created.connect(_watch)


def _watch(connection: Any, **_: object) -> None:
    if connection.alias != settings().database:
        return
    raw, usual = weakref.ref(connection.connection), connection.connection.__class__.wait

    def wait(steps: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        with silence.Wait(raw()) as watched:
            return usual(raw(), _noting_progress(steps, watched), *args, **options)

    connection.connection.wait = wait


def _noting_progress(steps: Generator[Any, Any, Any], watched: silence.Wait) -> Generator[Any, Any, Any]:
    ready = None
    try:
        while True:
            if ready := (yield steps.send(ready)):
                watched.heard_at = time.monotonic()
    except StopIteration as end:
        return end.value
