"""Adapts a child's own event loop to serving many bodies. Neither asyncio nor uvloop can list a loop's timers."""

import asyncio
from collections.abc import Callable
from typing import Any


def install(loop: asyncio.AbstractEventLoop, on_timer: Callable[[asyncio.TimerHandle], None]) -> None:
    def noting(schedule: Callable[..., asyncio.TimerHandle]) -> Callable[..., asyncio.TimerHandle]:
        def schedule_and_note(*args: Any, **kwargs: Any) -> asyncio.TimerHandle:
            on_timer(timer := schedule(*args, **kwargs))
            return timer

        return schedule_and_note

    vars(loop).update(call_at=noting(loop.call_at), call_later=noting(loop.call_later))
    # After the real one, the loop would refuse every later body's `to_thread`.
    vars(loop).update(shutdown_default_executor=lambda *_, **__: asyncio.sleep(0))
