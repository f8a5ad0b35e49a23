"""Shows the supervisor that a shared process is moving, delivers its stops, and excuses a blocker's neighbours."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Mapping
from typing import cast

from orchestrator import background
from orchestrator.engine import endings
from orchestrator.engine.endings import Ending, Stop
from orchestrator.errors import Stopped
from orchestrator.models import Outcome
from orchestrator.runner.attempt import Attempt
from orchestrator.runner.executors.sharing import Monitor, SharedExecutor
from orchestrator.worker.supervise.blame import LONGEST_BLOCK, quieter_than
from orchestrator.worker.supervise.board import LONG_STEP, STOP_SIGNAL, Post

logger = logging.getLogger(__name__)

TICK = 0.05
LAG_HALF_LIFE = 5.0
JUST_NOW = 1.0
BLOCKED = "Task %s blocked the event loop for %.1f s. Move what blocks into a thread, or make it a `def`."


class LoopMonitor(Monitor):
    def __init__(self, post: Post, attempts: Mapping[int, Attempt], loop: asyncio.AbstractEventLoop) -> None:
        self._post, self._attempts, self._loop = post, attempts, loop
        self._stepping: Attempt | None = None
        self._last_block = self._last_wind_down = 0.0, b""
        """When, and the title of the attempt that did it."""
        self._stops_seen = 0
        self._excusing = threading.Lock()

    def start(self) -> None:
        self._post.loop_ticked_at = self._post.thread_ticked_at = time.monotonic()
        self._tick()
        background.start("stops", self._deliver_stops)

    def is_blocked(self) -> bool:
        return self._post.loop_is_stuck() or self._step_has_taken(LONG_STEP)

    def step(self, attempt: Attempt) -> None:
        self._post.step_began = time.monotonic()
        self._post.stepping, self._stepping = attempt.slot.number, attempt

    def stepped(self, attempt: Attempt) -> None:
        if (seconds := time.monotonic() - self._post.step_began) > LONG_STEP:
            self._note_block(attempt, seconds)
        self._post.stepping, self._stepping = 0, None

    def linger(self, attempt: Attempt, has_tasks: bool) -> None:
        slot = attempt.slot
        if has_tasks:
            self._last_wind_down = time.monotonic(), slot.title
        if has_tasks and not slot.stop:
            slot.asked_at, slot.stop = time.monotonic(), Stop.LEFTOVER
        elif not has_tasks and slot.stop == Stop.LEFTOVER:
            slot.stop = Stop.NONE

    def excuse(self, attempt: Attempt, ending: Ending) -> Ending:
        """An error that a neighbour has just caused: a client's timeout, or the end of an asyncio task they shared.

        The victim moves to a quieter process, so that in the end it has no neighbour to blame.
        """
        slot = attempt.slot
        if ending.outcome == Outcome.HANDED_BACK and slot.stop == Stop.CROWDED:
            ending.crowd = quieter_than(self._post.crowd)
        if ending.outcome != Outcome.ERROR or slot.on_a_thread or cast(SharedExecutor, attempt.executor).has_blocked:
            return ending
        for kind, (at, other), cause in (
            ("Timeout", self._last_block, "it timed out while task {} blocked the event loop"),
            ("CancelledError", self._last_wind_down, "it awaited an asyncio task that ended with task {}"),
        ):
            is_recent = max(slot.started, time.monotonic() - JUST_NOW) < at
            if kind in (ending.error_type or "") and is_recent and other != slot.title:
                cause, crowd = cause.format(other.decode(errors="ignore")), quieter_than(self._post.crowd)
                return endings.handed_back(cause, delay=JUST_NOW, crowd=crowd).of(
                    ending.task, ending.fence, ending.ticket
                )
        return ending

    def stop_blocker(self, *_: object) -> None:
        """The signal's handler."""
        if (stepping := self._stepping) and stepping.is_interrupted and self._step_has_taken(LONG_STEP):
            raise Stopped

    def _note_block(self, blocker: Attempt, seconds: float) -> None:
        """Its neighbours' timeouts do not count that time, until they have doubled."""
        self._stepping = None  # so that no stop strikes in here
        if not (executor := cast(SharedExecutor, blocker.executor)).has_blocked:
            logger.warning(BLOCKED, blocker.slot.title.decode(errors="ignore"), seconds)
        executor.has_blocked, self._last_block = True, (time.monotonic(), blocker.slot.title)
        with self._excusing:
            for attempt in list(self._attempts.values()):
                if attempt is not blocker and not attempt.slot.on_a_thread:
                    self._give_time(attempt, seconds)

    def _give_time(self, attempt: Attempt, seconds: float) -> None:
        slot, executor = attempt.slot, cast(SharedExecutor, attempt.executor)
        executor.excused += seconds
        executor.excused_silence = seconds + executor.excused_silence * (slot.heartbeat == executor.excused_heartbeat)
        slot.started += seconds
        slot.asked_at += seconds
        slot.heartbeat = executor.excused_heartbeat = slot.heartbeat + seconds
        if slot.stop in (Stop.TIMEOUT, Stop.SILENCE) and not attempt.is_interrupted:
            slot.stop = Stop.NONE
        excesses = (executor.excused, slot.timeout), (executor.excused_silence, slot.heartbeat_timeout)
        if not slot.stop and any(excused > max(limit, LONGEST_BLOCK) for excused, limit in excesses):
            slot.asked_at, slot.stop, self._stops_seen = time.monotonic(), Stop.CROWDED, -1

    def _step_has_taken(self, seconds: float) -> bool:
        return bool(self._post.stepping and time.monotonic() > self._post.step_began + seconds)

    def _tick(self) -> None:
        now, post = time.monotonic(), self._post
        since = now - post.loop_ticked_at
        post.lag, post.loop_ticked_at = max(since - TICK, post.lag * 0.5 ** (since / LAG_HALF_LIFE)), now
        self._loop.call_later(TICK, self._tick)

    def _deliver_stops(self) -> None:
        while True:
            time.sleep(TICK / 2)
            self._post.thread_ticked_at = time.monotonic()
            if self._stops_seen != (asked := self._post.stops_asked):
                self._stops_seen = asked
                for attempt in list(self._attempts.values()):
                    executor = cast(SharedExecutor, attempt.executor)
                    if attempt.slot.stop and attempt.slot.is_supervised and not executor.was_told_to_stop:
                        self._deliver(attempt, executor)

    def _deliver(self, attempt: Attempt, executor: SharedExecutor) -> None:
        with self._excusing:
            is_held_up = not attempt.slot.on_a_thread and self._step_has_taken(TICK)
            is_blocker = self._stepping is attempt and self._step_has_taken(LONG_STEP)
            if is_held_up and not is_blocker and attempt.slot.stop != Stop.CROWDED:
                self._stops_seen = -1  # the block may excuse it, so look again
                return
            attempt.deliver_stop()
        if is_blocker:
            signal.pthread_kill(threading.main_thread().ident or 0, STOP_SIGNAL)
        if attempt.slot.stop not in (Stop.NONE, Stop.LEFTOVER):
            executor.was_told_to_stop = True
            executor.cancel_statements()
