"""Hides a thread's running event loop from Django, which would refuse every query. asyncio has no public way."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

get_running_loop = asyncio._get_running_loop
set_running_loop = asyncio._set_running_loop


@contextmanager
def hidden_loop() -> Iterator[None]:
    loop = get_running_loop()
    set_running_loop(None)
    try:
        yield
    finally:
        set_running_loop(loop)
