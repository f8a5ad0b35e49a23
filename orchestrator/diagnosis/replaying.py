"""Runs a stored process's code in this program, and writes nothing."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any
from uuid import UUID

from orchestrator.conf import settings
from orchestrator.definitions import payloads, registry
from orchestrator.definitions.definition import Definition, ProcessDefinition
from orchestrator.definitions.limits import check_stored_name
from orchestrator.engine.endings import describe
from orchestrator.errors import InvalidState, NotFound, Rejected, StaleWrite
from orchestrator.models import FINAL, State
from orchestrator.processes.control import inbox
from orchestrator.processes.decide import history
from orchestrator.processes.decide.commit import explain
from orchestrator.processes.decide.deliveries import few_collections
from orchestrator.processes.decide.history import Payloads, Snapshot
from orchestrator.processes.decide.rehearsal import Overrun, Rehearsal
from orchestrator.processes.replay.branches import Restart, Stall
from orchestrator.processes.replay.records import Delivery, Record
from orchestrator.processes.replay.replay import Replay
from orchestrator.processes.replay.runaways import Watch, in_thread
from orchestrator.store import database

EXPORT_FORMAT = 1
EXPORTED = "name", "arguments", "by_position", "inherited", "position", "step_count", "reopened", "now"


@few_collections()
def query(id: UUID, name: str, payload: object) -> Any:
    name = check_stored_name("The name of a query", name)
    text, mark = inbox.encode("query", f"The payload of {name!r}", payload)
    takes_news = True
    while True:
        snapshot = _load(id)
        # What was sent to a running process counts, unless it would stall it.
        takes_news &= not (snapshot.is_at_rest or snapshot.state == State.SCHEDULED or snapshot.intent)
        question = _Question(name, text, was_typed=bool(mark))
        try:
            findings = Rehearsal(_definition(snapshot), snapshot, takes_news=takes_news).run(question.put_to)
        except StaleWrite:
            continue
        if not findings.spoiled:
            return question.answer
        if question.was_put:
            raise Rejected(f"The handler for {name!r} ran for over {settings().decision_timeout:g} s.")
        if findings.bug and (isinstance(findings.bug, Overrun) or not (takes_news and findings.replayed)):
            raise InvalidState(
                f"Cannot query {snapshot.name} {id} under this program's code, which may be older or newer "
                f"than the workers': {explain(findings.bug)}"
            )
        takes_news = False


@dataclass
class _Question:
    name: str
    payload: str
    was_typed: bool
    was_put: bool = False
    answer: Any = None

    def put_to(self, replay: Replay) -> None:
        self.was_put = True
        if self.name not in replay.queries:
            known = ", ".join(replay.queries) or "none"
            raise Rejected(f"The process has no query {self.name!r} now. It has: {known}.")
        try:
            replay.queries[self.name].check(self.payload, was_typed=self.was_typed)
            self.answer = payloads.untyped(replay.queries[self.name].answer(self.payload))
        except (Exception, SystemExit, Restart, Stall) as error:
            raise Rejected(describe(error).removeprefix("Rejected: ")) from error


def would_stall(id: UUID, watch: Watch = in_thread) -> str | None:
    """Why, if this code cannot replay the process or take what waits in its inbox."""
    while True:
        snapshot = _load(id)
        with suppress(StaleWrite):
            return stall_of(snapshot, watch, takes_news=snapshot.state not in FINAL)


def stall_of(snapshot: Snapshot, watch: Watch = in_thread, *, takes_news: bool) -> str | None:
    try:
        definition = _definition(snapshot)
    except NotFound as error:
        return str(error)
    bug = Rehearsal(definition, snapshot, takes_news=takes_news).run(watch=watch).bug
    return explain(bug) if bug else None


def export(id: UUID) -> Iterator[str]:
    """JSON, in pieces, with a line for each step and message."""
    snapshot = _load(id)
    unloaded = Payloads(snapshot.history)
    head = {"format": EXPORT_FORMAT, "id": str(id), **{name: getattr(snapshot, name) for name in EXPORTED}}
    head["arguments"] = payloads.without_secrets(snapshot.arguments)
    texts = ((each, unloaded.fetch(each) if each.unloaded else each.payload) for each in snapshot.history)
    messages = (replace(each, payload=text and payloads.without_secrets(text), unloaded=0) for each, text in texts)
    yield json.dumps(head)[:-1]
    parts: dict[str, Iterable[Record | Delivery]] = {"steps": snapshot.records, "messages": messages}
    for name, rows in parts.items():
        yield f', "{name}": ['
        yield from (f"{',' * bool(number)}\n{json.dumps(asdict(row))}" for number, row in enumerate(rows))
        yield "]"
    yield "}\n"


def imported(text: str | bytes) -> Snapshot:
    try:
        given = json.loads(text)
        if given["format"] != EXPORT_FORMAT:
            raise ValueError(f"its format is {given['format']!r}")
        values: dict[str, Any] = {
            **{each.name: [] if str(each.type).startswith("list") else None for each in fields(Snapshot)},
            **{name: given[name] for name in EXPORTED},
            "records": [Record(**each) for each in given["steps"]],
            "history": [Delivery(**each) for each in given["messages"]],
        }
        return replace(Snapshot(**values), id=UUID(given["id"]), messages=0, bytes=0)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"This is not a history from `orchestrator export`: {describe(error)}") from None


def _load(id: UUID) -> Snapshot:
    with database.explained():
        snapshot = history.load(id, None, is_forced=True)
    if not isinstance(snapshot, Snapshot):
        raise NotFound(f"No process has the id {id}.")
    return replace(snapshot, refreshing=False)


def _definition(snapshot: Snapshot) -> Definition:
    definition = registry.known(snapshot.name)
    if not isinstance(definition, ProcessDefinition):
        raise NotFound(
            f"This code has no process named {snapshot.name!r}. If it was renamed, put that name in `aliases`."
        )
    return definition
