"""A small event loop with no I/O: futures, the coroutines that await them, and the rule for stopping those."""

from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from orchestrator.errors import Cancellation, Failed, InvalidState, Permanent, TimedOut

if TYPE_CHECKING:
    from orchestrator.processes.replay.holds import Hold

from orchestrator.definitions.signature import Input

T = TypeVar("T")


class Restart(BaseException):
    def __init__(self, arguments: Input) -> None:
        self.arguments = arguments


class Stall(BaseException):
    """The process cannot go on under this code."""


ENDINGS = (Failed, TimedOut, Permanent, Cancellation, Restart)
"""What may escape a branch, singly or in a group. Anything else is a bug."""


class Future(Generic[T]):
    def __init__(self, loop: "Loop") -> None:
        self.loop = loop
        self.done = False
        self.order = 0
        self.value: Any = None
        self.exception: BaseException | None = None
        self.stopping = False
        self.watchers: dict[Branch, None] = {}
        self._callbacks: list[Callable[[Future[Any]], object]] = []

    def __await__(self) -> Generator["Future[Any]", None, T]:
        self.loop.check()
        if not self.done:
            yield self
        return self.outcome()

    def outcome(self) -> T:
        if self.exception:
            self.loop.note_trouble([self.exception])
            raise self.exception
        return self.value  # type: ignore[no-any-return]

    def when_done(self, callback: Callable[["Future[Any]"], object]) -> None:
        if self.done:
            callback(self)
        else:
            self._callbacks.append(callback)

    def resolve(self, value: Any = None, exception: BaseException | None = None) -> None:
        if not self.done:
            self.loop.resolved += 1
            self.done, self.order, self.value, self.exception = True, self.loop.resolved, value, exception
            callbacks, self._callbacks = self._callbacks, []
            for callback in callbacks:
                callback(self)

    def stop(self) -> None:
        """Ask for an early end. Only steps have one."""

    def watched_by(self, branch: "Branch") -> None:
        self.watchers[branch] = None


class Meeting(Future[None]):
    """Done once `needed` of its members are, or when one fails and that is enough."""

    def __init__(self, loop: "Loop", members: Sequence[Future[Any]], needed: int, *, or_failure: bool = False) -> None:
        super().__init__(loop)
        self.members = members
        self._needed, self._or_failure = needed, or_failure
        if not needed:
            self.resolve()
        for member in members:
            member.when_done(self._arrive)

    def _arrive(self, member: Future[Any]) -> None:
        self._needed -= 1
        if self._needed == 0 or (self._or_failure and member.exception):
            self.resolve()


class Branch(Future[Any]):
    def __init__(self, loop: "Loop", coroutine: Coroutine[Any, Any, Any], parent: "Branch | None") -> None:
        super().__init__(loop)
        self.coroutine = coroutine
        self.parent = parent
        self.path = parent.next_path() if parent else ""
        self._spawned = 0
        self.children: dict[Branch, None] = {}
        self.steps: dict[Future[Any], None] = {}
        """The open ones that it began."""
        self.awaiting: Future[Any] | None = None
        self.holds: tuple[Hold, ...] = parent.holds if parent else ()
        self.trouble: int | None = parent.trouble if parent else None
        """The position at which it last saw a failure or a cancellation. What it begins afterwards is clean-up."""
        self.last_failures: list[BaseException] = []
        self.frozen = False
        self.canceling = False

    def next_path(self) -> str:
        self._spawned += 1
        return f"{self.path}.{self._spawned}".lstrip(".")[-100:]

    def awaited(self) -> Sequence[Future[Any]]:
        if isinstance(self.awaiting, Meeting):
            return self.awaiting.members
        return [self.awaiting] if self.awaiting else []

    def adopt(self, step: Future[Any]) -> None:
        self.steps[step] = None
        step.when_done(lambda _: self.steps.pop(step, None))


class Loop:
    def __init__(self) -> None:
        self.position = 0
        self.resolved = 0
        self.current: Branch | None = None
        self.stall: Stall | None = None
        self.closed = False
        self._runnable: deque[Branch] = deque()

    def check(self) -> None:
        """Called first in everything that user code can call. Catching these gets that code nowhere."""
        if self.closed:
            raise GeneratorExit
        if self.stall:
            raise self.stall

    def give_up(self, message: str) -> Stall:
        self.stall = self.stall or Stall(message)
        return self.stall

    def note_trouble(self, failures: list[BaseException]) -> None:
        if self.current and failures:
            self.current.trouble, self.current.last_failures = self.position, failures

    def spawn(self, coroutine: Coroutine[Any, Any, Any]) -> Branch:
        branch = Branch(self, coroutine, self.current)
        if self.current:
            self.current.children[branch] = None
        self._runnable.append(branch)
        return branch

    def run(self) -> None:
        """Until every branch waits."""
        while self._runnable:
            branch = self._runnable.popleft()
            if not (branch.done or branch.frozen) and (branch.canceling or not branch.awaiting or branch.awaiting.done):
                self._resume(branch)
                self.check()

    def cancel(self, members: Iterable[Future[Any]]) -> None:
        """Stop the open steps first. Only when all of them have ended does each branch see the cancellation."""
        members = [member for member in members if not member.done]
        scope: dict[Branch, None] = {}
        steps = dict.fromkeys(member for member in members if not isinstance(member, Branch))
        already_stopping: list[Future[Any]] = []
        pending = [member for member in reversed(members) if isinstance(member, Branch)]
        while pending:
            branch = pending.pop()
            if branch.stopping:  # canceled before, and its clean-up must be left to run
                already_stopping += _stopping_under(branch)
            else:
                scope[branch] = None
                steps.update(branch.steps)
                pending += reversed(branch.children)
        for branch in scope:
            branch.stopping = branch.frozen = True
            for future in branch.awaited():
                if not (future.done or isinstance(future, Branch)) and all(each in scope for each in future.watchers):
                    steps[future] = None
        for step in steps:
            step.stop()

        def thaw(_: Future[Any]) -> None:
            for branch in scope:
                branch.frozen, branch.canceling = False, True
            self._runnable.extend(scope)

        ending = [*steps, *already_stopping]
        Meeting(self, ending, len(ending)).when_done(thaw)

    def close(self, root: Branch) -> None:
        """Runs the branches' `finally` blocks, in which every call of ours now raises."""
        self.closed = True
        branches = [root]
        for branch in branches:
            branches += branch.children
        for branch in reversed(branches):
            with suppress(Exception, *ENDINGS, Stall, SystemExit, BaseExceptionGroup):
                branch.coroutine.close()

    def _resume(self, branch: Branch) -> None:
        for future in branch.awaited():
            future.watchers.pop(branch, None)
        self.current, branch.awaiting = branch, None
        try:
            if branch.canceling:
                branch.canceling, branch.trouble = False, self.position
                awaited = branch.coroutine.throw(Cancellation())
            else:
                awaited = branch.coroutine.send(None)
        except StopIteration as returned:
            self._end(branch, returned.value, None)
        except ENDINGS as exception:
            self._end(branch, None, exception)
        except BaseExceptionGroup as group:
            if group.split(ENDINGS)[1]:
                raise
            self._end(branch, None, group.split(_is_failure)[0] or _first_in(group))
        else:
            if not isinstance(awaited, Future) or awaited.loop is not self:
                raise InvalidState(FOREIGN_AWAIT)
            branch.awaiting = awaited
            for future in branch.awaited():
                future.watched_by(branch)
            awaited.when_done(lambda _: self._runnable.append(branch))
        finally:
            self.current = None

    def _end(self, branch: Branch, value: Any, exception: BaseException | None) -> None:
        if branch.parent:
            del branch.parent.children[branch]
            for step in list(branch.steps):
                branch.parent.adopt(step)
                if exception:
                    step.stop()
        branch.resolve(value, exception)


FOREIGN_AWAIT = "Process code can await only what `p` gives it. Use p.sleep to wait, and put I/O in a task."


def _is_failure(exception: BaseException) -> bool:
    return isinstance(exception, Failed | TimedOut | Permanent)


def _first_in(exception: BaseException) -> BaseException:
    return _first_in(exception.exceptions[0]) if isinstance(exception, BaseExceptionGroup) else exception


def _stopping_under(branch: Branch) -> list[Future[Any]]:
    own = [step for step in branch.steps if step.stopping]
    return own + [step for child in branch.children for step in _stopping_under(child)]
