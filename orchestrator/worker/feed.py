"""How every host gets its jobs and gives its endings: pick, exchange, try again, wake."""

import logging
import random
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from itertools import count

from django.db import Error

from locking import Pick
from orchestrator.definitions import registry
from orchestrator.engine import wakeups
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import BATCH_BYTES, Answer, Request, Verdict, exchange
from orchestrator.engine.halving import Halves, is_outage
from orchestrator.line import gate
from orchestrator.models import Task
from orchestrator.store import database
from orchestrator.store.redis_link import link

logger = logging.getLogger(__name__)

RETRY_EVERY, RETRY_REFUSED_EVERY = 0.2, 1.0
# The more that a host has set aside, the longer each stays away, so that it still reaches the tasks behind them.
CROWDING = 0.002
# A busy worker's outcomes gather until the scheduler's next tick, so that a wide fork is decided in batches.
GATHER_FOR = 0.001


class Queues(deque[str]):
    """The gate's queues that a host picks from."""

    def in_turn(self) -> "Queues":
        self.rotate()  # the gate favours the first
        return self

    def become(self, wanted: set[str]) -> None:
        if wanted != set(self):
            self.clear()
            self.extend(wanted)


def look_around(served: Collection[str]) -> set[str]:
    """The queues that these names stand for just now."""
    link().tolerate(link().gate.recall)  # so that a pick that was put back needs no scheduler
    found = gate.by_own_queue(link().tolerate(link().gate.backlog) or {}) if registry.EVERY_QUEUE in served else ()
    return {*served, *found} - {registry.EVERY_QUEUE}


def wake(processes: Sequence[str], *, is_busy: bool) -> None:
    if processes:
        wakeups.wake_processes(dict.fromkeys(processes, GATHER_FOR * is_busy))


class Feed:
    """A remote worker's feed knows every task that it picks, and leaves a third try to that worker."""

    def __init__(self, new_request: Callable[[], Request | None], *, is_remote: bool = False) -> None:
        self._new_request, self._is_remote = new_request, is_remote
        self._unknown: set[str] = set()
        self._coming_back: deque[float] = deque()

    def exchange(self, endings: Sequence[Ending], picks: Sequence[Pick] = (), room: int = BATCH_BYTES) -> Answer:
        """An ending whose verdict `is_locked` must be given again, after the `delay`. The caller must `wake`."""
        numbers = [pick.number for pick in picks if self._is_remote or self._knows(pick)]
        request, is_refused = self._new_request(), False
        for tries in count(1):
            try:
                if is_refused:
                    return _one_by_one(endings)
                return exchange(endings, numbers, request, room=room, wakes=False)
            except Error as error:
                is_refused = tries > 1 and not is_outage(error)
                database.discard_connection()
                if tries == 2:  # the first try mostly meets a connection that died while idle
                    if self._is_remote:
                        raise
                    logger.warning("PostgreSQL cannot record a start or an end just now: %s", error)
                    self._new_request()  # had those starts committed, the supervisor would take them back
                    while numbers:
                        self._set_aside(numbers.pop())
                time.sleep(RETRY_EVERY * (tries > 2))
        raise AssertionError

    def finish(self, ending: Ending, picks: Sequence[Pick] = ()) -> Answer:
        """Returns when PostgreSQL has taken the ending."""
        while (verdict := (answer := self.exchange([ending], picks)).ended[0]).is_locked:
            picks = ()
            time.sleep(verdict.delay)
            try:
                with database.own_transaction():
                    Task.objects.filter(id=ending.task).select_for_update(no_key=True).exists()
            except Error:
                if self._is_remote:
                    raise
                database.discard_connection()
        return answer

    def _knows(self, pick: Pick) -> bool:
        """A hold has no label."""
        if not pick.label or registry.known(pick.label):
            return True
        if pick.label not in self._unknown:
            self._unknown.add(pick.label)
            logger.warning("This worker does not know %r, and leaves it for one that does.", pick.label)
        self._set_aside(pick.number)
        return False

    def _set_aside(self, ticket: int) -> None:
        """Leave a pick to whoever can start it. The jitter keeps it from coming to the same worker each time."""
        now = time.monotonic()
        while self._coming_back and self._coming_back[0] < now:
            self._coming_back.popleft()
        delay = random.uniform(0.7, 1.3) + CROWDING * len(self._coming_back)
        self._coming_back.append(now + delay)
        gate.put_back(ticket, holding=False, delay=delay)


def _one_by_one(endings: Sequence[Ending]) -> Answer:
    """An ending that PostgreSQL refuses holds up no other."""
    whole = Answer()

    def give(some: Sequence[Ending]) -> None:
        answer = exchange(some, wakes=False)
        whole.ended += answer.ended
        whole.told += answer.told

    Halves(lambda *_: whole.ended.append(Verdict(is_locked=True, delay=RETRY_REFUSED_EVERY)), endings).work(give)
    return whole
