"""Tells apart the steps whose keys are equal, and whose arguments differ in a field that keys leave out.

Process code is deterministic. So a value that is the same in two replays was set by hand, and must be the recorded
one. A value that is not was made by a factory, and says nothing.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from orchestrator.processes.replay.identity import Identity
from orchestrator.processes.replay.records import Record

Value = tuple[str, str, str]
"""A step's key, a place in its arguments, and the digest of what is there."""


def has_varying_fields(record: Record) -> bool:
    return bool(_stored_with(record)[1])


class Lookalikes:
    def __init__(self) -> None:
        self.seen: set[Value] = set()
        """The values of this replay that the code may have set by hand."""
        self.seen_before: Collection[Value] = ()
        """Those of an earlier replay of the same history, in this program."""
        self._unreached: defaultdict[Value, dict[Record, None]] = defaultdict(dict)
        """For each recorded value, the steps with it that have not been reached."""
        self._stood_in_for: set[tuple[str, ...]] = set()

    @property
    def are_unreached(self) -> bool:
        return any(self._unreached.values())

    def add(self, record: Record) -> None:
        for value in _values_of(record):
            self._unreached[value][record] = None

    def choose(self, identity: Identity, in_turn: Iterable[Record]) -> Record | None:
        """The recorded step that a call stands for. `in_turn` are those with its key and its occurrence."""
        values = [(identity.keys[0], place, identity.varying[place]) for place in identity.unlike_factory]
        if self._unreached:
            self.seen.update(values)
        by_hand = {value[1]: value[2] for value in values if value in self.seen_before or value in self._unreached}

        def fits(record: Record) -> bool:
            return not by_hand or all(by_hand.get(place, each) == each for _, place, each in _values_of(record))

        if (record := next(filter(fits, in_turn), None)) or not by_hand:
            return record
        for key in identity.keys:
            sharing = [records for each in by_hand.items() if (records := self._unreached.get((key, *each)))]
            if sharing and (record := next((each for each in min(sharing, key=len) if fits(each)), None)):
                return record
        return None

    def take(self, record: Record, identity: Identity) -> None:
        with_defaults, varying = _stored_with(record)
        for value in _values_of(record):
            del self._unreached[value][record]
        task = _task_in(identity)
        if with_defaults and with_defaults != identity.with_defaults:
            self._stood_in_for.add((task, with_defaults))
        self._stood_in_for.update(
            (task, with_defaults, place, each) for place, each in varying.items() if identity.varying.get(place) != each
        )

    def would_repeat(self, identity: Identity) -> bool:
        """Whether a new step has the values of a recorded one, for which a call with other values has stood in."""
        if not self._stood_in_for:
            return False
        call = _task_in(identity), identity.with_defaults
        values = ((*call, place, identity.varying[place]) for place in identity.unlike_factory)
        return not self._stood_in_for.isdisjoint([call, *values])


def _stored_with(record: Record) -> tuple[str, dict[str, str]]:
    """Releases before the third stored nothing."""
    with_defaults, varying = json.loads(record.value) if record.task and record.value else ("", {})
    return with_defaults, varying


def _values_of(record: Record) -> list[Value]:
    return [(record.identity.rpartition(" #")[0], *each) for each in _stored_with(record)[1].items()]


def _task_in(identity: Identity) -> str:
    return identity.keys[0].rpartition(" ")[0]
