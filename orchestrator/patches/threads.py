"""Tells which attempt starts a thread, or submits a job to a pool. Python has no hook for either."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FrameType
from typing import Any

Submit = Callable[[Callable[[], Any]], Future[Any]]


def install(
    before_start: Callable[[threading.Thread], None], submit_through: Callable[[Submit, Callable[[], Any]], Future[Any]]
) -> None:
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_thread(thread: threading.Thread) -> None:
        before_start(thread)
        start(thread)

    @functools.wraps(submit)
    def submit_job(pool: ThreadPoolExecutor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return submit_through(functools.partial(submit, pool), functools.partial(job, *args, **kwargs))

    threading.Thread.start = start_thread  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]


def function_of(thread: threading.Thread) -> object:
    """What it is about to run."""
    return getattr(thread, "_target", None) or type(thread).run


def frames_of(thread: threading.Thread) -> list[FrameType]:
    frame = sys._current_frames().get(thread.ident or 0)
    return [each for each, _ in traceback.walk_stack(frame)] if frame else []
