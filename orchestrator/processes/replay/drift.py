"""Notices when the code no longer fits the history in a way that is not safe to carry on from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.definitions import registry
from orchestrator.processes.replay.identity import Identity
from orchestrator.processes.replay.lookalikes import Lookalikes
from orchestrator.processes.replay.records import Record

ACCEPT = "or consent with resume(accept=True)"


class Unreached:
    """The recorded steps that this replay has not come to."""

    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}
        self.lookalikes = Lookalikes()
        self._by_identity: dict[str, list[Record]] = {}
        self._by_task: defaultdict[str, dict[str, Record]] = defaultdict(dict)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.by_id.values())

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.by_id[record.id] = record
            self._by_identity.setdefault(record.identity, []).append(record)
            if record.task and record.value:
                self.lookalikes.add(record)
            if record.task and not record.excused:
                self._by_task[record.task][record.id] = record

    def take(self, identity: Identity, numbered_keys: Sequence[str]) -> Record | None:
        in_turn = [record for key in numbered_keys for record in self._by_identity.get(key, ())]
        record = self.lookalikes.choose(identity, in_turn) if identity.varying else next(iter(in_turn), None)
        if record is None:
            return None
        if record.task and record.value:
            self.lookalikes.take(record, identity)
        if others := [each for each in self._by_identity.pop(record.identity) if each is not record]:
            self._by_identity[record.identity] = others
        del self.by_id[record.id]
        self._by_task.get(record.task or "", {}).pop(record.id, None)
        if not self.by_id:
            self.by_id = {}  # an emptied dict keeps its size, and would be slow to go through
        return record

    def excuse(self) -> list[Record]:
        self._by_task.clear()
        for record in self:
            record.excused = True
        return list(self)

    def objection_to_calling(self, names: Sequence[str], identity: Identity) -> str | None:
        if self.lookalikes.would_repeat(identity):
            return (
                f"The code calls {names[0]} with the arguments of a recorded step, after a call with other arguments "
                f"has taken that step's place, which would repeat its effect. Restore the calls, {ACCEPT}."
            )
        for name in names:
            for record in self._by_task.get(name, {}).values():
                return (
                    f"The code no longer reaches the recorded step {record.name}, but calls {names[0]} with other "
                    f"arguments, which could repeat its effect. Restore the call, {ACCEPT}."
                )
        return None

    def objection_to_missing_tasks(self) -> str | None:
        for name, records in self._by_task.items():
            if records and not registry.known(name):
                return (
                    f"The code no longer reaches the recorded step {next(iter(records.values())).name}, and {name} "
                    f"no longer exists. If it was renamed, put the old name in `aliases`; {ACCEPT}."
                )
        return None


def added_behind(name: str) -> str:
    return (
        f"The code now has a new step {name}, or new arguments for it, at a point that this run has passed. "
        f"Guard the change with `if p.changed(...)`, restore the old code, {ACCEPT}. "
        "If the code is unchanged, it is not deterministic: use p.now and p.once."
    )
