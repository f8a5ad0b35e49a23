"""Handles: small objects that stand for stored work, and read it fresh each time."""

import math
import time
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar, cast
from uuid import UUID

from asgiref.sync import sync_to_async

from orchestrator.definitions import payloads, registry
from orchestrator.definitions.durations import Duration, seconds
from orchestrator.definitions.limits import LONGEST_DURATION
from orchestrator.engine import news
from orchestrator.errors import Canceled, Failed, InvalidState, NotFound
from orchestrator.models import MergedCall, State, Work
from orchestrator.operations import debounce
from orchestrator.operations.record import fate_of
from orchestrator.runner.context import Context
from orchestrator.runner.current import running
from orchestrator.runner.stored_current import StoredContext
from orchestrator.store import database, sealing

R = TypeVar("R")


class Handle(Generic[R]):
    _model: ClassVar[type[Work]]

    def __init__(self, id: UUID, *, is_repeat: bool = False, is_debounced: bool = False) -> None:
        self._given = id
        self._is_debounced = is_debounced
        self.is_repeat = is_repeat
        """The `enqueue` that gave this handle stored nothing, since its key was taken."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._given}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other._given == self._given

    def __hash__(self) -> int:
        return hash(self._given)

    @property
    def id(self) -> str:
        return str(self._given)

    @property
    def _id(self) -> UUID:
        """Of the row that stands for it just now."""
        if not self._is_debounced:
            return self._given
        with database.explained():
            return MergedCall.run_of(self._given)

    @property
    def _target(self) -> UUID:
        return debounce.run_of(self._model, self._given) if self._is_debounced else self._given

    @property
    def name(self) -> str:
        return str(self._read("name").name)

    @property
    def state(self) -> str:
        return str(self._read("state").state)

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._read("labels").labels)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that were passed, by name, as plain JSON. Secrets are masked."""
        return dict(payloads.load(sealing.unseal(self._read("arguments").arguments)))

    @property
    def created_at(self) -> datetime:
        return cast(datetime, self._read("created_at").created_at)

    @property
    def started_at(self) -> datetime | None:
        return cast(datetime | None, self._read("started_at").started_at)

    @property
    def finished_at(self) -> datetime | None:
        return cast(datetime | None, self._read("finished_at").finished_at)

    @property
    def context(self) -> Context:
        return StoredContext(self._id)

    @property
    def error(self) -> str | None:
        """Why it failed or stalled."""
        work = self._read("state", "error")
        return str(work.error) if work.state in (State.FAILED, State.STALLED) else None

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the value. Raises Failed, Canceled, or TimeoutError if the work goes on."""
        patience = check_timeout(timeout)
        work = self._finished()
        if work is None:
            refuse_endless_wait("result()")
            work = self._wait(math.inf if patience is None else patience)
        if work is None:
            raise TimeoutError(f"{self.name} {self.id} is still {self.state}.")
        if work.state == State.CANCELED:
            raise Canceled(f"{work} was canceled.", id=self.id)
        if work.state == State.FAILED:
            raise Failed(work.error, id=self.id, type=work.error_type, reason=work.error_reason)
        definition, text = registry.known(work.name), sealing.unseal(work.result)
        return definition.signature.decode_result(text) if definition else payloads.load(text)  # type: ignore[no-any-return]

    async def aresult(self, timeout: Duration | None = None) -> R:
        """As `result`, but it waits without holding a thread."""
        patience = check_timeout(timeout)
        give_up = time.monotonic() + (math.inf if patience is None else patience)
        async with news.listening_to(self._id) as next_news:
            while True:
                try:
                    return await sync_to_async(self.result)(0)
                except TimeoutError:
                    if news.instead_of_waiting or time.monotonic() >= give_up:
                        raise
                await next_news(give_up - time.monotonic())

    def _wait(self, patience: float) -> Any:
        id, began = self._id, time.monotonic()
        found = news.wait_for(id, lambda: self._finished() or (self._id != id or None), patience)
        return self._wait(patience - time.monotonic() + began) if found is True else found

    def _finished(self) -> Any:
        work = self._read("name", "state", "result", "error", "error_type", "error_reason")
        return work if work.is_final else None

    def _read(self, *fields: str) -> Any:
        with database.explained():
            try:
                row = self._model.objects.only(*fields).filter(id=self._id).first()
            except database.OUTAGES:
                if database.connection().in_atomic_block or not database.is_broken():
                    raise
                database.connection().close()  # the server restarted since our last read
                row = self._model.objects.only(*fields).filter(id=self._id).first()
        if row is None and self._is_debounced:  # it may have been merged this very moment
            row = self._model.objects.only(*fields).filter(id=self._id).first()
        if row is None:
            causes = "its transaction is open or rolled back, or it was purged"
            raise NotFound(fate_of(self._given) or f"Nothing has the id {self.id}: {causes}.")
        return row


def check_timeout(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds("`timeout`", timeout, least=-LONGEST_DURATION)


def is_in_transaction() -> bool:
    """`orchestrator.testing` replaces this, since the test's own transaction does not count."""
    return database.in_transaction()


def refuse_endless_wait(what: str) -> None:
    if running.get():
        raise InvalidState(
            f"{what} cannot wait inside a task's body, which may hold the very worker or resource that is needed. "
            "Use a process, or raise PollAgain."
        )
    if is_in_transaction():
        raise InvalidState(f"{what} cannot wait inside a transaction, since workers see work only after the commit.")
