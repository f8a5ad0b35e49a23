"""One process in memory. It is brought up to date from the history, and then takes new messages one by one."""

import heapq
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any
from uuid import UUID

from orchestrator import logs
from orchestrator.definitions.definition import Call
from orchestrator.definitions.ids import new_id
from orchestrator.definitions.limits import HISTORY
from orchestrator.errors import InvalidState
from orchestrator.processes.replay import drift
from orchestrator.processes.replay.branches import Branch, Loop
from orchestrator.processes.replay.handlers import Handler
from orchestrator.processes.replay.holds import Hold, check_modes
from orchestrator.processes.replay.identity import Identity
from orchestrator.processes.replay.records import WORK, Decision, Delivery, Inherited, Kind, Plan, Record
from orchestrator.processes.replay.steps import StepFuture


class Replay:
    def __init__(
        self, id: UUID, main: Callable[["Replay"], Coroutine[Any, Any, Any]], generation: str, outer: Inherited
    ) -> None:
        self.id = id
        self.generation = generation
        self.loop = Loop()
        self.root: Branch | None = None
        self.now = 0.0
        self.position = 0
        self.step_count = 0
        self.reached = 0
        self.messages = 0
        self.ended_at: int | None = None
        self.cancel: Delivery | None = None
        self.progress: tuple[float, float | None, str] | None = None

        # Set for each decision.
        self.decision = Decision()
        self.replaying = False
        self.is_rehearsal = False
        self.accepting = False
        self.refreshing = False
        self.reopened: Collection[int] = ()
        self.fetch: Callable[[Delivery], str] | None = None
        """Gives a payload that was left in the database."""

        self.open: dict[str, StepFuture[Any]] = {}
        self.holds: dict[Hold, None] = {}
        self.handlers: dict[str, Handler] = {}
        self.queries: dict[str, Handler] = {}
        self.markers: dict[str, bool] = {}
        self.signal_waits: defaultdict[str, deque[StepFuture[Any]]] = defaultdict(deque)
        self.conditions: dict[StepFuture[Any], Callable[[], object]] = {}
        self.to_answer: deque[StepFuture[Any]] = deque()
        """Waits that were stopped, and reads of the context: the decision itself ends these."""
        self.deferred: list[Plan] = []
        self.failures: dict[BaseException, int] = {}
        self.unreached = drift.Unreached()

        self._main = main
        self._turn = 0
        self._outer = outer
        self._occurrences: Counter[str] = Counter()
        self._deliverable: list[tuple[int, Delivery]] = []
        self._early: defaultdict[str, list[Delivery]] = defaultdict(list)
        """Recorded messages whose step has not been reached, or whose handler is not there yet."""

    def catch_up(self, records: Iterable[Record], history: Iterable[Delivery], position: int, step_count: int) -> None:
        self.position, self.step_count = position, step_count
        self.unreached.add(records)
        for delivery in history:
            self._offer(delivery)
        self.replaying = True
        with logs.muted():
            self._drain()
        self.replaying = False
        if self.accepting:
            self.decision.excused += self.unreached.excuse()
        elif objection := self.unreached.objection_to_missing_tasks():
            raise self.loop.give_up(objection)

    def deliver(self, delivery: Delivery, now: float) -> None:
        delivery.position, delivery.at = self.position + 1, now
        self.decision.delivered.append(delivery)
        self._offer(delivery)
        self._drain()

    def expects(self, step: str) -> bool:
        return step in self.open or (step in self.unreached.by_id and step not in self._early)

    def close(self) -> None:
        if self.root:
            with logs.muted():
                self.loop.close(self.root)

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None and not self.open

    def branch(self) -> Branch:
        self.loop.check()
        if self.loop.current is None:
            raise InvalidState(
                "Only the process's own code can use `p`: not a condition, nor a function given to p.once."
            )
        return self.loop.current

    def inherited(self, wanted: Mapping[str, bool] | None) -> Inherited:
        """What is held around the current branch: all of it, or what matters to a step that wants these resources."""
        held = dict(self._outer)
        for hold in self.branch().holds:
            held.update({name: (hold.id, exclusive) for name, exclusive in hold.resources.items()})
        if wanted is None:
            return held
        check_modes(wanted, held)
        return {name: held[name] for name in wanted if name in held}

    def begin(
        self, kind: Kind, name: str, identity: Identity, decode: Callable[[str], Any] = json.loads, **plan: Any
    ) -> StepFuture[Any]:
        branch = self.branch()
        step: StepFuture[Any] = StepFuture(self, self.reach(kind, name, identity, **plan), decode)
        self.open[step.record.id] = step
        branch.adopt(step)
        for hold in branch.holds if kind != Kind.HOLD else ():
            hold.use()
            step.when_done(hold.let_go)
        self._unlock(step.record.id)
        return step

    def reach(
        self,
        kind: Kind,
        name: str,
        identity: Identity,
        value: str | None = None,
        call: Call | None = None,
        inherited: Inherited | None = None,
        due: float | datetime | None = None,
    ) -> Record:
        """The recorded step with this key and occurrence, or else a new one."""
        branch = self.branch()
        self.reached += 1
        self._turn += 1
        self._occurrences.update(set(identity.keys))
        numbered_keys = [f"{key} #{self._occurrences[key]}" for key in identity.keys]
        record = self.unreached.take(identity, numbered_keys)
        is_new = record is None
        if record is None:
            self._require_room_for(kind, name, call, identity)
            self.step_count += 1
            task, holds = call.definition.name if call else None, [hold.id for hold in branch.holds]
            value = value or identity.stored()
            record = Record(str(new_id()), self.step_count, kind, numbered_keys[0], name, task, value, holds)
            record.position, record.in_line = self.loop.position, kind == Kind.HOLD
        for applies, plans in (
            (is_new, self.decision.plans),
            (self.refreshing and not is_new, self.decision.refreshed),
            (record.excused and not self.replaying, self.decision.reached_again),
            (record.deferred and kind in WORK, self.deferred),
        ):
            if applies:
                plans.append(
                    Plan(
                        record, self.loop.position, self._turn, branch.path, branch.trouble, call, inherited or {}, due
                    )
                )
        return record

    def register(self, name: str, handler: Handler) -> None:
        self.handlers[name] = handler
        self._unlock(f"update {name}")

    def _require_room_for(self, kind: Kind, name: str, call: Call | None, identity: Identity) -> None:
        if not self.accepting and kind != Kind.CHANGED:
            if self.replaying and self.loop.position not in self.reopened:
                raise self.loop.give_up(drift.added_behind(name))
            if call and (objection := self.unreached.objection_to_calling(call.definition.names, identity)):
                raise self.loop.give_up(objection)
        if self.step_count + self.messages >= HISTORY and not self.cancel:
            raise ValueError(f"The history is at its limit of {HISTORY:,} steps and messages. Use p.restart() sooner.")

    def _offer(self, delivery: Delivery) -> None:
        self.position = max(self.position, delivery.position)
        if delivery.step and delivery.step not in self.open:
            self._early[delivery.step].append(delivery)
            if record := self.unreached.by_id.get(delivery.step):
                record.open = False
        elif delivery.kind == "update" and delivery.name not in self.handlers:
            self._early[f"update {delivery.name}"].append(delivery)
        else:
            heapq.heappush(self._deliverable, (delivery.position, delivery))

    def _unlock(self, key: str) -> None:
        for delivery in self._early.pop(key, ()):
            self._offer(delivery)

    def _drain(self) -> None:
        """Always the earliest message that can be delivered, so unchanged code sees the recorded order."""
        while self._deliverable:
            _, delivery = heapq.heappop(self._deliverable)
            self.now = max(self.now, delivery.at)
            if delivery.position > self.loop.position:
                self.loop.position, self._turn = delivery.position, 0
            if delivery.unloaded and self.fetch:
                delivery = replace(delivery, payload=self.fetch(delivery))
            self._apply(delivery)
            self.loop.run()
            if self.root and self.root.done and self.ended_at is None:
                self.ended_at = self.loop.position
                self.loop.cancel(list(self.open.values()))

    def _apply(self, delivery: Delivery) -> None:
        if delivery.kind == "start":
            self.root = self.loop.spawn(self._main(self))
        elif delivery.kind == "cancel":
            self.cancel = delivery
            self.loop.cancel([self.root] if self.root else [])
        elif delivery.kind == "update":
            self.loop.current = self.root
            try:
                delivery.reply = self.handlers[delivery.name].answer(delivery.payload or "null")
            finally:
                self.loop.current = None
            self.loop.check()
        elif step := self.open.pop(delivery.step or "", None):
            step.record.open = False
            self.conditions.pop(step, None)
            step.end(delivery)
            waits = self.signal_waits.get(step.name)
            while waits and waits[0].done:  # or a replay would keep every payload
                waits.popleft()
            if step.exception:
                self.failures[step.exception] = delivery.position
