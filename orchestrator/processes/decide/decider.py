"""Decides a process: takes its lock, brings it up to date, feeds it its inbox, and commits."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from uuid import UUID

from django.db import Error

from orchestrator import logs, sentry
from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.definitions.definition import Definition, ProcessDefinition
from orchestrator.engine import endings, news, unreadable, wakeups
from orchestrator.engine.exchange import Job
from orchestrator.errors import StaleWrite, Unreadable
from orchestrator.models import FINAL, Intent, Message, Worker
from orchestrator.processes.control import conclusion, halt, stalls
from orchestrator.processes.control.conclusion import Conclusion
from orchestrator.processes.decide import history, newer_code
from orchestrator.processes.decide.cache import Cache
from orchestrator.processes.decide.commit import commit
from orchestrator.processes.decide.deliveries import Deliveries, Findings, new_replay
from orchestrator.processes.decide.history import Idle, Snapshot
from orchestrator.processes.decide.launch import Offer
from orchestrator.processes.replay import guard
from orchestrator.processes.replay.branches import Stall
from orchestrator.processes.replay.records import Decision
from orchestrator.processes.replay.replay import Replay
from orchestrator.store import database, metrics
from orchestrator.store.redis_link import link

logger = logging.getLogger(__name__)

ROUNDS = 5
AFTER_TROUBLE = 1.0
FOR_NEWER_CODE = 0.001
"""Until the scheduler's next tick, which rings for whichever child has waited longest."""
NEVER = float("inf")


class DecisionListener:
    """Is told what a supervisor must know of a decision. This base class tells nobody."""

    def deciding(self, id: UUID | None) -> None: ...

    def in_code(self, has_replayed: bool | None) -> None:
        """The process's code has just made progress. None says that it is not running."""


class Decider:
    """With a `listener`, it uses SIGALRM for deadlines, and so must run in a program's main thread.

    With `versions`, the digests of this program's processes, it leaves those to newer code that is up.
    """

    def __init__(
        self,
        cache: Cache | None = None,
        listener: DecisionListener | None = None,
        versions: Mapping[str, str] | None = None,
    ) -> None:
        self._cache = Cache() if cache is None else cache
        self._is_timed = listener is not None
        self._listener = listener or DecisionListener()
        self._versions = versions or {}
        self._in_flight: UUID | None = None
        self._renewed_at = 0.0
        self._job: Job | None = None
        self._unknown: set[str] = set()

    def decide(self, id: UUID, offer: Offer | None = None) -> Job | None:
        """Whatever stands in the way, the process is queued again here, so no caller can drop its wake-up."""
        redis, time_to_try = link(), settings().lock_time_to_try
        due_in = max(time_to_try / 2, 0.1)
        if not redis.tolerate(lambda: redis.locks.acquire(str(id), time_to_try)):
            metrics.count("lock_misses")
            wakeups.wake_processes({id: due_in})
            return None
        self._in_flight, self._renewed_at, self._job = id, time.monotonic(), None
        self._listener.deciding(id)
        try:
            for round in count(1):
                due_in = self.decide_once(id, offer)
                # The next child would have to replay all the steps, so a long history stays here for longer.
                if due_in > 0 or self._job or round >= ROUNDS + self._cache.steps_of(id) // history.BATCH:
                    break
        except Unreadable as error:
            due_in = unreadable.note(id, error)
        except Exception as error:
            logger.warning("Cannot decide process %s just now: %s", id, error, exc_info=not isinstance(error, Error))
            database.discard_connection()
            due_in = AFTER_TROUBLE
        finally:
            self._let_go(due_in)
        return self._job

    def decide_once(self, id: UUID, offer: Offer | None = None) -> float:
        """Needs no lock to be right. Returns the seconds until the process should be decided again."""
        replay = self._cache.take(id)
        try:
            snapshot = history.load(id, replay)
            if not isinstance(snapshot, Snapshot):
                if replay and snapshot and snapshot.state not in FINAL:
                    self._keep(id, replay)
                    replay = None
                return _rest(id, snapshot) if snapshot else NEVER
            definition = registry.known(snapshot.name)
            if not isinstance(definition, ProcessDefinition):
                return self._leave_for_others(snapshot.name)
            own_code = self._versions.get(snapshot.name)
            if own_code and own_code != snapshot.newest_code and newer_code.is_up(snapshot.name, own_code):
                return FOR_NEWER_CODE
            if replay is None or replay.generation != snapshot.generation:
                self._close(replay)
                replay = new_replay(definition, snapshot, partial(self._try_out, definition))

            with sentry.scope(snapshot.name, process_id=id):
                findings, end = self._run(Deliveries(replay, snapshot), definition)
                try:
                    due_in, self._job = commit(snapshot, findings, end, offer)
                except Exception as error:
                    if isinstance(error, StaleWrite) or (
                        database.may_pass(error) and not stalls.keeps_failing(id, error)
                    ):
                        raise
                    cause = f"{stalls.UNSTORABLE}: {endings.describe(error)}"
                    stalls.stall(id, cause, error, can_clean_up=findings.replayed, version=snapshot.version)
                    return NEVER
            if findings.is_cacheable and not end:
                self._keep(id, replay)
                replay = None
            return 0 if end and end.restart_with else NEVER if end else due_in
        except StaleWrite:
            metrics.count("version_conflicts")
            return 0
        finally:
            self._close(replay)

    def finalize(self) -> None:
        """At shutdown: hand over the decision in flight, then close the cached processes while time allows."""
        patience = settings().finalizer_timeout
        if not patience:
            return
        handed_over, cached = int(self._in_flight is not None), len(self._cache)
        give_up = time.monotonic() + patience
        self._let_go(0)
        while (left := give_up - time.monotonic()) > 0 and (replay := self._cache.take_oldest()):
            self._close(replay, left)
        is_late = len(self._cache) > 0 or time.monotonic() > give_up
        metrics.count("finalizer_timeouts", is_late)
        if cached or handed_over:
            message = "The finalizer closed %s of %s cached processes and handed over %s decisions%s."
            lateness = ", and ran out of time" if is_late else ""
            logger.log(
                logging.WARNING if is_late else logging.INFO,
                message,
                cached - len(self._cache),
                cached,
                handed_over,
                lateness,
            )

    def _run(self, deliveries: Deliveries, definition: Definition) -> tuple[Findings, Conclusion | None]:
        replay, snapshot, findings, end = deliveries.replay, deliveries.snapshot, deliveries.findings, None
        limit, seen = settings().decision_timeout, None

        def progress() -> object:
            nonlocal seen
            if self._in_flight and time.monotonic() > self._renewed_at + guard.TICK / 2:
                link().tolerate(lambda: link().locks.renew(str(self._in_flight)))
                self._renewed_at = time.monotonic()
            if seen != (seen := deliveries.progress()):
                self._listener.in_code(findings.replayed)
            return seen

        deliveries.on_replayed = lambda: self._listener.in_code(True)
        try:
            with (
                logs.working_on(None, snapshot.id),
                self._guarded(limit, progress, lambda: replay.loop.give_up(stalls.overrun(limit))),
            ):
                deliveries.run()
                end = deliveries.conclusion(definition)
        except BaseException as bug:
            if findings.trouble or (isinstance(bug, KeyboardInterrupt) and not self._in_flight):
                raise findings.trouble or bug from None
            deliveries.take_back(replay.loop.stall or bug)
        return findings, end

    def _try_out(self, definition: Definition, replay: Replay, snapshot: Snapshot) -> None:
        try:
            self._run(Deliveries(replay, snapshot), definition)
        finally:
            self._close(replay)

    def _keep(self, id: UUID, replay: Replay) -> None:
        replay.decision = Decision()
        for evicted in self._cache.put(id, replay):
            self._close(evicted)

    def _close(self, replay: Replay | None, patience: float = 1) -> None:
        if replay and replay.root and not replay.root.done:
            self._listener.deciding(replay.id)
            with suppress(BaseException), self._guarded(patience, lambda: None, Stall):
                replay.close()
            self._listener.deciding(self._in_flight)

    @contextmanager
    def _guarded(
        self, seconds: float, progress: Callable[[], object], overrun: Callable[[], BaseException]
    ) -> Iterator[None]:
        self._listener.in_code(False)
        try:
            with (
                guard.database_refused(),
                guard.deadline(seconds, progress, overrun) if self._is_timed else nullcontext(),
            ):
                yield
        finally:
            self._listener.in_code(None)

    def _let_go(self, due_in: float) -> None:
        id, self._in_flight = self._in_flight, None
        self._listener.deciding(None)
        if id:
            link().tolerate(lambda: link().locks.release(str(id)))
            wakeups.wake_processes({id: due_in})

    def _leave_for_others(self, name: str) -> float:
        if name not in self._unknown:
            self._unknown.add(name)
            logger.warning("This worker does not know the process %r, and leaves it for one that does.", name)
        return (
            FOR_NEWER_CODE if Worker.objects.filter(expired=False, names__contains=[name]).exists() else AFTER_TROUBLE
        )


def _rest(id: UUID, idle: Idle) -> float:
    if idle.intent in (Intent.TERMINATE, Intent.RESET):
        halt.proceed(id)
    elif idle.state in FINAL and idle.unseen:
        conclusion.close_inbox(id)
        news.announce(id)
    elif idle.unseen:
        Message.objects.filter(id__in=idle.unseen).update(seen=True)
    return idle.due_in if idle.due_in and idle.due_in > 0 else NEVER
