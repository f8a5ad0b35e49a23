"""Feeds a process what is new, and says how that went. Nothing is written here."""

import gc
import json
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db import Error

from orchestrator import logs
from orchestrator.definitions import payloads
from orchestrator.definitions.definition import Definition
from orchestrator.definitions.limits import HISTORY, HISTORY_BYTES
from orchestrator.definitions.signature import Input
from orchestrator.engine.endings import describe
from orchestrator.errors import Rejected, StaleWrite
from orchestrator.models import Context, State
from orchestrator.processes.control import conclusion
from orchestrator.processes.control.conclusion import Conclusion
from orchestrator.processes.decide.history import Payloads, Snapshot, unread_signal
from orchestrator.processes.replay import guard
from orchestrator.processes.replay.branches import Restart, Stall
from orchestrator.processes.replay.lookalikes import has_varying_fields
from orchestrator.processes.replay.loose_ends import LooseEnds
from orchestrator.processes.replay.process import Process
from orchestrator.processes.replay.records import Decision, Delivery
from orchestrator.processes.replay.replay import Replay

T = TypeVar("T")
MOST_DELIVERIES = 2000
ALWAYS_FITS = 1000
LONG_HISTORY, RARELY = 500, 100_001
FULL = "The history is at its limit of 256 MB. Cancel the process, and let its steps return less, or restart sooner."


@dataclass
class Findings:
    decision: Decision = field(default_factory=Decision)
    replayed: bool = False
    bug: BaseException | None = None
    spoiled: bool = False
    """The replay has run code whose effects were taken back, so it must not be used again."""
    more: bool = False
    has_stragglers: bool = False
    is_cacheable: bool = False
    new_bytes: int = 0
    progress: object = None
    trouble: Exception | None = None
    """From one of our own reads, and so no bug of the process's."""


def new_replay(definition: Definition, snapshot: Snapshot, try_out: Callable[[Replay, Snapshot], None]) -> Replay:
    """Where lookalike steps must be told apart, `try_out` first runs and closes a replay to compare with."""
    replay = _blank_replay(definition, snapshot)
    if any(map(has_varying_fields, snapshot.records)):
        trial = _blank_replay(definition, snapshot)
        trial.is_rehearsal = True
        with logs.muted():
            try_out(trial, snapshot.copy())
        replay.unreached.lookalikes.seen_before = trial.unreached.lookalikes.seen
    return replay


def _blank_replay(definition: Definition, snapshot: Snapshot) -> Replay:
    id, arguments = str(snapshot.id), Input(snapshot.arguments, snapshot.by_position)

    def main(replay: Replay) -> Coroutine[Any, Any, Any]:
        args, kwargs = definition.signature.decode_call(arguments)
        return definition.function(Process(replay, definition, id), *args, **kwargs)  # type: ignore[no-any-return]

    outer = {name: (hold, exclusive) for name, (hold, exclusive) in json.loads(snapshot.inherited).items()}
    return Replay(snapshot.id, main, snapshot.generation, outer)


@contextmanager
def few_collections() -> Iterator[None]:
    """What a replay builds stays alive, and the garbage collector would spend a third of the time going through it."""
    usual = gc.get_threshold()
    if usual[0] != RARELY:
        gc.set_threshold(RARELY)
    try:
        yield
    finally:
        if usual[0] != RARELY:  # or else another thread has set that, and puts it back
            gc.set_threshold(*usual)


class Deliveries:
    def __init__(self, replay: Replay, snapshot: Snapshot, *, takes_news: bool = True) -> None:
        self.findings = Findings()
        self.replay = replay
        self.snapshot = snapshot
        self.on_replayed: Callable[[], None] = lambda: None
        self._takes_news = takes_news
        # First, or whatever stalled the process would keep the cancel from ever being seen.
        self._urgent = [each for each in snapshot.inbox if each.kind == "cancel" and snapshot.stalled_by]
        self._canceled_at = self._urgent[0].order if self._urgent else None
        self._inbox = deque(each for each in snapshot.inbox if each not in self._urgent)
        self._answered, self._handlers = snapshot.answered, 0
        self._payloads = Payloads([*snapshot.history, *snapshot.answered, *snapshot.inbox])
        self._signals: dict[str, Delivery | None] = {}
        self._unread = set(snapshot.unread)
        self._last_read: dict[str, int] = {}
        self._mark = self.findings.decision.mark()

    def run(self) -> None:
        replay, snapshot, findings = self.replay, self.snapshot, self.findings
        replay.decision, replay.messages, replay.reopened = findings.decision, snapshot.messages, snapshot.reopened
        replay.accepting, replay.refreshing = snapshot.accepting, snapshot.refreshing
        replay.fetch = lambda delivery: self._read(self._payloads.fetch, delivery)
        with few_collections() if len(snapshot.records) > LONG_HISTORY else nullcontext():
            replay.catch_up(snapshot.records, snapshot.history, snapshot.position, snapshot.step_count)
        replay.accepting = replay.refreshing = False
        findings.replayed = True
        self.on_replayed()
        # Nothing is delivered until the refreshed deadlines are in, or a timer could fire at its old one.
        findings.more = snapshot.refreshing or snapshot.is_partial
        while not (snapshot.refreshing or findings.spoiled or self._is_over()):
            self._mark, findings.progress = findings.decision.mark(), replay.progress
            if replay.position and not self._takes_news:
                break
            if len(findings.decision.delivered) >= MOST_DELIVERIES:
                findings.more = True
                break
            if not (delivery := self._next()):
                break
            self._deliver(delivery)
        findings.progress = findings.progress if findings.spoiled else replay.progress
        loose_ends = LooseEnds(replay, snapshot.records)
        (loose_ends.hold_back if findings.spoiled else loose_ends.move_on)(findings.decision)
        findings.has_stragglers = bool(loose_ends.stragglers)
        # Only a replay from the start can tell whether a later call is one of the lookalikes.
        findings.is_cacheable = not (findings.spoiled or loose_ends.exist or replay.unreached.lookalikes.are_unreached)

    def conclusion(self, definition: Definition) -> Conclusion | None:
        if not self.replay.has_ended or self.findings.spoiled or self.findings.has_stragglers:
            return None
        return conclusion.of(self.replay, definition, self.snapshot.intent)

    def progress(self) -> object:
        """Changes while the code gets on. Code that swallows every error could go on reaching steps for ever."""
        return self.replay.loop.position, min(self.replay.reached, 2 * HISTORY), self.findings.replayed

    def take_back(self, bug: BaseException) -> None:
        """A stall commits nothing of the delivery that raised it."""
        self.findings.decision.take_back_to(self._mark)
        LooseEnds(self.replay, self.snapshot.records).hold_back(self.findings.decision)
        self.findings.bug, self.findings.spoiled, self.findings.more = bug, True, False

    def _is_over(self) -> bool:
        return self.replay.has_ended and not LooseEnds(self.replay, []).stragglers

    def _next(self) -> Delivery | None:
        if self.replay.position == 0:
            return Delivery("start")
        if self._urgent:
            return self._urgent.pop()
        if own := self._own_answer():
            return own
        self._recall_answered()
        signal = self._awaited_signal()
        if signal and not (self._inbox and self._inbox[0].order < signal.order):
            self._last_read[signal.name] = signal.id or 0
            del self._signals[signal.name]
            return signal
        return self._inbox.popleft() if self._inbox else None

    def _recall_answered(self) -> None:
        """An update that a reset has taken back applies again once the code has registered its handler."""
        handlers = self.replay.handlers
        if self._answered and len(handlers) != self._handlers:
            self._handlers, recalled = len(handlers), [each for each in self._answered if each.name in handlers]
            self._answered = [each for each in self._answered if each.name not in handlers]
            self._inbox = deque(sorted([*recalled, *self._inbox], key=lambda delivery: delivery.order))

    def _read(self, read: Callable[..., T], *arguments: object) -> T:
        try:
            with guard.database_allowed():
                return read(*arguments)
        except (Error, StaleWrite) as error:
            self.findings.trouble = error
            raise

    def _own_answer(self) -> Delivery | None:
        replay = self.replay
        while replay.to_answer:
            step = replay.to_answer.popleft()
            if step.done:
                continue
            if step.stopping:
                return Delivery("outcome", step=step.record.id, outcome=State.CANCELED)
            return Delivery("outcome", step=step.record.id, outcome=State.COMPLETED, payload=self._context())
        for step, condition in replay.conditions.items():
            if condition():
                return Delivery("outcome", step=step.record.id, outcome=State.COMPLETED)
        return None

    def _context(self) -> str:
        values = self._read(Context.read, self.snapshot.id)
        for changes in self.findings.decision.context:
            values.update(changes)
        return payloads.join("The context", values)

    def _awaited_signal(self) -> Delivery | None:
        """A signal stays unread until a wait is open for it, so a wait that lost has consumed nothing."""
        found, waiting = [], self.replay.signal_waits
        for name in waiting.keys() & self._unread:
            waits = waiting[name]
            while waits and (waits[0].done or waits[0].stopping):
                waits.popleft()
            if waits and name not in self._signals:
                self._signals[name] = self._read(unread_signal, self.snapshot.id, name, self._last_read.get(name, 0))
            if waits and not self._signals[name]:
                self._unread.remove(name)
            elif waits:
                found.append(self._signals[name])
        return min(filter(None, found), key=lambda signal: signal.order, default=None)

    def _deliver(self, delivery: Delivery) -> None:
        replay = self.replay
        if delivery.unloaded:
            delivery.payload, delivery.unloaded = self._read(self._payloads.fetch, delivery), 0
        size = len(delivery.payload or "")
        if delivery.kind == "update":
            self._update(delivery)
        elif delivery.kind == "signal":
            self._signal(delivery)
        elif delivery.kind == "regained" or (delivery.step and not replay.expects(delivery.step)):
            self._drop(delivery)  # such as a grant that came after its timeout
        else:
            is_full = self.snapshot.bytes + self.findings.new_bytes + size > HISTORY_BYTES
            if is_full and size > ALWAYS_FITS and not replay.cancel:
                raise replay.loop.give_up(FULL)
            replay.deliver(delivery, self.snapshot.now)
            self.findings.new_bytes += size
        if delivery.id and size:  # the decision keeps each delivery until its commit
            delivery.payload, delivery.unloaded = None, size

    def _signal(self, delivery: Delivery) -> None:
        waits = self.replay.signal_waits[delivery.name]
        try:
            if waits[0].decode is not payloads.untyped:
                waits[0].decode(delivery.payload or "null")
        except Exception as error:
            self._drop(delivery, error)
            return
        delivery.step = waits.popleft().record.id
        self.replay.deliver(delivery, self.snapshot.now)

    def _update(self, delivery: Delivery) -> None:
        if self.replay.ended_at is not None:
            return  # it is answered after the restart, or rejected at the end
        handler = self.replay.handlers.get(delivery.name)
        try:
            if self._canceled_at and delivery.order < self._canceled_at:
                raise Rejected("The process had stalled, and was canceled.")
            if handler is None:
                known = ", ".join(self.replay.handlers) or "none"
                raise Rejected(f"The process has no handler for {delivery.name!r} now. It has: {known}.")
            handler.check(delivery.payload or "null", was_typed=delivery.outcome == "typed")
        except (Rejected, TypeError, ValueError) as error:
            self._drop(delivery, error)
            return
        try:
            self.replay.deliver(delivery, self.snapshot.now)
        except (Exception, Restart, Stall) as error:
            # It may have changed variables before it raised. Only a replay without it undoes that.
            self.findings.decision.take_back_to(self._mark)
            self._drop(delivery, error)
            self.findings.spoiled = self.findings.more = True

    def _drop(self, delivery: Delivery, error: BaseException | None = None) -> None:
        if error:
            delivery.error = describe(error).removeprefix("Rejected: ")
        if delivery.id:
            delivery.position = 0
            self.findings.decision.dropped.append(delivery)
