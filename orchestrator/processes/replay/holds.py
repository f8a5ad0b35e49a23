"""`async with p.hold(...)`."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from orchestrator.definitions.limits import NAME_LENGTH, shown, storable
from orchestrator.processes.replay.identity import Identity, digest
from orchestrator.processes.replay.records import Inherited, Kind

if TYPE_CHECKING:
    from orchestrator.processes.replay.branches import Future
    from orchestrator.processes.replay.replay import Replay


class Hold:
    def __init__(self, replay: "Replay", resources: dict[str, bool], timeout: float | datetime | None) -> None:
        self.resources = resources
        self._replay = replay
        self._timeout = timeout
        self.is_granted = False
        self._users = 0
        """The block itself, and every open step or hold that was begun inside it."""

    @property
    def id(self) -> str:
        return self.record.id

    async def __aenter__(self) -> None:
        replay = self._replay
        if self._users:
            raise RuntimeError("This hold is in use. Call p.hold() again for another.")
        self._branch = branch = replay.branch()
        self._outer = branch.holds
        name = storable(f"hold {', '.join(sorted(self.resources))}", NAME_LENGTH)
        inherited = replay.inherited(self.resources)
        grant = replay.begin(
            Kind.HOLD,
            name,
            Identity([f"hold {digest(self.resources)}"]),
            value=json.dumps(self.resources),
            due=self._timeout,
            inherited=inherited,
        )
        self.record = grant.record
        for hold in (*self._outer, self):
            hold.use()
        replay.holds[self] = None
        try:
            await grant
        except BaseException:
            self.let_go()
            raise
        self.is_granted = True
        branch.holds = (*self._outer, self)

    async def __aexit__(self, *_: object) -> None:
        # It never waits. So a bug inside the block escapes in the same delivery, which stalls with the hold kept.
        self._branch.holds = self._outer
        self.let_go()

    def use(self) -> None:
        self._users += 1

    def let_go(self, _: "Future[Any] | None" = None) -> None:
        self._users -= 1
        if self._users == 0 and not self._replay.loop.closed:
            del self._replay.holds[self]
            if self.record.in_line:
                self._replay.decision.releases.append(self.record)
            for hold in self._outer:
                hold.let_go()


def check_modes(wanted: Mapping[str, bool], inherited: Inherited) -> None:
    for name, exclusive in wanted.items():
        if exclusive and name in inherited and not inherited[name][1]:
            raise ValueError(f"{shown(name)} is only held shared here, so it cannot be had exclusively. Hold it so.")
