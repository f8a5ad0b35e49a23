"""Adds variables to the environment of what `subprocess` starts, in a shared process.

The kernel tells which thread has started a subprocess, but forgets that for an orphan, and PostgreSQL knows a client
only by its PGAPPNAME. A process has one environment for all its threads, so that cannot carry an attempt's mark.
"""

import functools
import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

POSITION_OF_ENV = 10

by_pid: WeakValueDictionary[int, subprocess.Popen[Any]] = WeakValueDictionary()
"""Somebody may still ask for their exit status."""


def install(additions_to: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
    start: Callable[..., None] = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_marked(popen: subprocess.Popen[Any], *args: Any, **options: Any) -> None:
        given = os.environ if options.get("env") is None else options["env"]
        if len(args) <= POSITION_OF_ENV and (additions := additions_to(given)):
            options["env"] = {**given, **additions}
        start(popen, *args, **options)
        by_pid[popen.pid] = popen

    subprocess.Popen.__init__ = start_marked  # type: ignore[method-assign,assignment]
