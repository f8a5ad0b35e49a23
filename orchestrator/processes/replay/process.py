"""The `p` that a process function gets."""

import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar, overload
from uuid import UUID

from orchestrator.definitions import payloads
from orchestrator.definitions.codec import Codec, Encoded
from orchestrator.definitions.declared import Declared
from orchestrator.definitions.definition import Definition, ProcessDefinition, combine_resources
from orchestrator.definitions.durations import Duration, seconds_or_moment
from orchestrator.definitions.limits import check_stored_name, shown, storable
from orchestrator.definitions.progress import checked_progress
from orchestrator.errors import InvalidState
from orchestrator.processes.replay import guard, identity, joins
from orchestrator.processes.replay.branches import Restart
from orchestrator.processes.replay.handlers import Handler
from orchestrator.processes.replay.holds import Hold
from orchestrator.processes.replay.identity import Identity
from orchestrator.processes.replay.records import Kind
from orchestrator.processes.replay.replay import Replay
from orchestrator.processes.replay.steps import StepFuture

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

LONGEST_MESSAGE = 1000
ONCE_CODECS = {each.__name__: Codec("The value of p.once", each) for each in (UUID, datetime, date, timedelta, Decimal)}


class Process:
    """Process code is run again from the history, so all that can vary must come through here."""

    def __init__(self, replay: Replay, definition: Definition, id: str) -> None:
        self.id = id
        self._replay = replay
        self._definition = definition

    @property
    def is_replaying(self) -> bool:
        """True unless this run of the code is the one that counts. For logs and metrics, never for choosing steps."""
        return self._replay.replaying or self._replay.is_rehearsal or self._replay.loop.closed

    def run(self, work: Declared[P, T], /, *args: P.args, **kwargs: P.kwargs) -> StepFuture[T]:
        """Start a task or a child process."""
        self._replay.branch()
        if not isinstance(work, Declared):
            raise TypeError(f"p.run takes a @task or a @process, and then its arguments, not {shown(work)}.")
        call = work.definition.call(work.options, args, kwargs)
        is_process = isinstance(call.definition, ProcessDefinition)
        return self._replay.begin(
            Kind.PROCESS if is_process else Kind.TASK,
            call.options.step or work.name,
            identity.of_call(call, (args, kwargs), with_former=bool(self._replay.unreached.by_id)),
            call.definition.signature.decode_result,
            call=call,
            inherited=self._replay.inherited(None if is_process else call.resources),
        )

    @overload
    async def all(self, items: Iterable[Awaitable[T]], return_exceptions: Literal[False] = False) -> list[T]: ...
    @overload
    async def all(self, items: Iterable[Awaitable[T]], return_exceptions: bool) -> list[T | Exception]: ...
    async def all(self, items: Iterable[Any], return_exceptions: bool = False) -> list[Any]:
        """The items' results, in order. When one fails, the others are stopped, unless `return_exceptions`."""
        return await joins.join_all(self._replay.loop, items, return_exceptions)

    async def first(self, *items: Awaitable[Any]) -> tuple[int, Any]:
        """The index and result of the first item to end, once the others have stopped."""
        return await joins.join_first(self._replay.loop, items)

    def sleep(self, name: str, duration_or_moment: Duration | datetime) -> StepFuture[None]:
        return self._wait(
            Kind.TIMER, name, seconds_or_moment(f"The time of the timer {shown(name)}", duration_or_moment)
        )

    @overload
    def signal(self, name: str, timeout: Duration | datetime | None = None, *, type: type[T]) -> StepFuture[T]: ...
    @overload
    def signal(self, name: str, timeout: Duration | datetime | None = None, type: Any = None) -> StepFuture[Any]: ...
    def signal(self, name: str, timeout: Duration | datetime | None = None, type: Any = None) -> StepFuture[Any]:
        """The next payload of that name, even if it was sent earlier. One that does not fit `type` is rejected."""
        decode = payloads.untyped if type is None else _decoder(name, type)
        step = self._wait(Kind.SIGNAL, name, _timeout(timeout))
        step.decode = decode
        self._replay.signal_waits[step.name].append(step)
        return step

    def until(
        self, name: str, condition: Callable[[], object], timeout: Duration | datetime | None = None
    ) -> StepFuture[None]:
        """Wait until a condition on the process's own variables holds."""
        if not callable(condition):
            raise TypeError(f"p.until takes a function, such as `lambda: approved`, not {shown(condition)}.")
        step = self._wait(Kind.UNTIL, name, _timeout(timeout))
        self._replay.conditions[step] = condition
        return step

    def on(self, name: str) -> Callable[[F], F]:
        """Register the function that answers `handle.update(name, payload)`."""
        name = check_stored_name("The name of an update", name)

        def register(function: F) -> F:
            self._replay.branch()
            self._replay.register(name, Handler("update", name, function))
            return function

        return register

    def query(self, name: str) -> Callable[[F], F]:
        """Register the function that answers `handle.query(name, payload)`. What it changes is not kept."""
        name = check_stored_name("The name of a query", name)

        def register(function: F) -> F:
            self._replay.branch()
            self._replay.queries[name] = Handler("query", name, function)
            return function

        return register

    def progress(self, done: float, total: float | None, message: str = "") -> None:
        """What `handle.progress` gives from now on."""
        self._replay.loop.check()
        self._replay.progress = checked_progress(done, total, storable(str(message), LONGEST_MESSAGE))

    def hold(
        self,
        *,
        exclusive: str | Iterable[str] = (),
        shared: str | Iterable[str] = (),
        timeout: Duration | datetime | None = None,
    ) -> AbstractAsyncContextManager[None]:
        """Keep resources across steps and waits. `timeout` limits the wait for them."""
        self._replay.branch()
        return Hold(self._replay, combine_resources([exclusive], [shared]), _timeout(timeout))

    def now(self) -> datetime:
        """When the latest message was delivered."""
        self._replay.loop.check()
        return datetime.fromtimestamp(self._replay.now, UTC)

    def once(self, name: str, function: Callable[[], T]) -> T:
        """Call a quick function that has no effects, and give the same value in every replay."""
        name = check_stored_name("The name of p.once", name)
        record = self._replay.reach(Kind.ONCE, name, Identity([f"once {name}"]))
        loop = self._replay.loop
        if record.value is None:
            branch, loop.current = loop.current, None
            try:
                with guard.database_allowed():
                    value = function()
                tag = type(value).__name__ if type(value).__name__ in ONCE_CODECS else None
                _, form, zone, _ = ONCE_CODECS[tag].encode(value) if tag else Encoded(value, value)
                text = payloads.dump(f"The value of p.once({name!r})", form)
                record.value = f"[{json.dumps(tag)},{text}{f',{json.dumps(zone)}' if zone else ''}]"
            except Exception as error:
                # Nothing is recorded, so code that caught this could not be replayed.
                raise loop.give_up(f"p.once({name!r}) raised {type(error).__name__}: {error}") from error
            finally:
                loop.current = branch
        tag, form, *zones = json.loads(record.value)
        return ONCE_CODECS[tag].decode(form, *zones) if tag else form  # type: ignore[no-any-return]

    def read_context(self) -> StepFuture[dict[str, Any]]:
        step = self._wait(Kind.CONTEXT, "context", None)
        self._replay.to_answer.append(step)
        return step

    def set_context(self, /, **values: Any) -> None:
        self._replay.branch()
        text = payloads.dump("The context", values)
        if not self._replay.replaying:
            self._replay.decision.context.append(json.loads(text))

    def changed(self, name: str) -> bool:
        """False in runs that passed this point before the line was added."""
        replay, name = self._replay, check_stored_name("The name of p.changed", name)
        replay.branch()
        if name not in replay.markers:
            record = replay.reach(Kind.CHANGED, name, Identity([f"changed {name}"]), json.dumps(not replay.replaying))
            replay.markers[name] = record.value == "true"
        return replay.markers[name]

    def restart(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Begin again with new arguments and an empty history."""
        if self._replay.branch().holds:
            raise InvalidState("p.restart() is refused inside a hold. Leave the block first.")
        raise Restart(self._definition.signature.encode_call(args, kwargs)[1])

    def _wait(self, kind: Kind, name: str, due: float | datetime | None) -> StepFuture[Any]:
        name = check_stored_name(f"The name of a {kind}", name)
        return self._replay.begin(kind, name, Identity([f"{kind} {name}"]), due=due)


@lru_cache(1000)
def _decoder(name: str, annotation: Any) -> Callable[[str], Any]:
    codec = Codec(f"The payload of {name!r}", annotation)
    return lambda payload: codec.decode(payloads.revealed(payload), payloads.zones_in(payload))


def _timeout(value: Duration | datetime | None) -> float | datetime | None:
    return None if value is None else seconds_or_moment("`timeout`", value)
