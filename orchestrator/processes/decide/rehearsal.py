"""A decision in the caller's own program, of which nothing is committed or logged."""

from collections.abc import Callable
from contextlib import closing

from orchestrator import logs
from orchestrator.conf import settings
from orchestrator.definitions.definition import Definition
from orchestrator.processes.control import stalls
from orchestrator.processes.decide.deliveries import Deliveries, Findings, new_replay
from orchestrator.processes.decide.history import Snapshot
from orchestrator.processes.replay import guard, runaways
from orchestrator.processes.replay.branches import Stall
from orchestrator.processes.replay.replay import Replay


class Overrun(Stall):
    pass


class Rehearsal:
    def __init__(self, definition: Definition, snapshot: Snapshot, *, takes_news: bool) -> None:
        self._definition = definition
        self._snapshot = snapshot
        self._takes_news = takes_news
        self._deliveries: Deliveries | None = None
        self._findings: Findings | None = None

    def run(self, then: Callable[[Replay], None] | None = None, watch: runaways.Watch = runaways.in_thread) -> Findings:
        """`then` gets the replay if that is sound. Code that overruns, there too, gives an Overrun as the bug."""
        limit = settings().decision_timeout
        with guard.database_refused():
            watch(lambda: self._rehearse(then), limit, lambda: self._deliveries and self._deliveries.progress())
        replayed = bool(self._deliveries and self._deliveries.findings.replayed)
        return self._findings or Findings(replayed=replayed, bug=Overrun(stalls.overrun(limit)), spoiled=True)

    def _rehearse(self, then: Callable[[Replay], None] | None) -> None:
        with closing(new_replay(self._definition, self._snapshot, self._try_out)) as replay:
            findings = self._play(replay, self._snapshot)
            if then and not findings.spoiled:
                then(replay)
            if not runaways.is_interrupted():
                self._findings = findings

    def _try_out(self, replay: Replay, snapshot: Snapshot) -> None:
        with closing(replay):
            self._play(replay, snapshot)

    def _play(self, replay: Replay, snapshot: Snapshot) -> Findings:
        replay.is_rehearsal = True
        self._deliveries = deliveries = Deliveries(replay, snapshot, takes_news=self._takes_news)
        try:
            with logs.muted(), logs.working_on(None, snapshot.id):
                deliveries.run()
                deliveries.conclusion(self._definition)
        except (runaways.Interruption, KeyboardInterrupt):
            raise
        except BaseException as bug:
            if deliveries.findings.trouble:
                raise deliveries.findings.trouble from None
            deliveries.take_back(replay.loop.stall or bug)
        return deliveries.findings
