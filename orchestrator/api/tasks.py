"""`@task`."""

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from orchestrator.definitions import registry
from orchestrator.definitions.definition import Call, Definition, TaskDefinition
from orchestrator.definitions.limits import shown
from orchestrator.definitions.options import TaskOptions
from orchestrator.execution.current import plain_call

if TYPE_CHECKING:
    from orchestrator.api.handles import TaskHandle

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C")


class Declared:
    """A definition, and the options for its next calls."""

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function)  # type: ignore[arg-type]
        self.definition = definition
        self.options = definition.options
        self.name = definition.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _with(self, options: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed.options = self.options.plus(options, self.definition.OPTIONS)
        return changed

    def _calls(self, inputs: Iterable[Mapping[str, Any]]) -> list[Call]:
        calls = []
        for index, arguments in enumerate(inputs):
            if not isinstance(arguments, Mapping):
                raise TypeError(f"enqueue_many takes dicts of arguments, but item {index} is {shown(arguments)}.")
            try:
                calls.append(self.definition.call(self.options, (), arguments))
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"Item {index}: {error}") from error.__cause__
        return calls


class Task(Declared, Generic[P, R, C]):
    """`R` is the type of the result, and `C` that of a plain call: a coroutine, for an `async def`."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> C:
        """Run the body here and now, with no resources and nothing stored."""
        function = self.definition.function
        if inspect.iscoroutinefunction(function):
            return _call_async(function, args, kwargs)  # type: ignore[return-value]
        with plain_call():
            return function(*args, **kwargs)  # type: ignore[no-any-return]

    def using(self, **options: Unpack[TaskOptions]) -> Self:
        """Options for one call. Resources and labels are added to the task's own, and taken literally."""
        return self._with(options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "TaskHandle[R]":
        """Store the call as part of the open transaction, if there is one."""
        return self._enqueue([self.definition.call(self.options, args, kwargs)])[0]

    def enqueue_many(self, inputs: Iterable[Mapping[str, Any]]) -> "list[TaskHandle[R]]":
        """Store all of the calls, in order, or none."""
        return self._enqueue(self._calls(inputs))

    def _enqueue(self, calls: list[Call]) -> "list[TaskHandle[R]]":
        from orchestrator.api.handles import TaskHandle
        from orchestrator.execution.enqueue import enqueue

        return [TaskHandle(id) for id in enqueue(calls)]


async def _call_async(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with plain_call():
        return await function(*args, **kwargs)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


@overload
def task(function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R, Coroutine[Any, Any, R]]: ...
@overload
def task(function: Callable[P, R], /) -> Task[P, R, R]: ...
@overload
def task(*, name: str | None = None, aliases: Iterable[str] = (), **options: Unpack[TaskOptions]) -> _Decorator: ...
def task(function: Any = None, /, *, name: str | None = None, aliases: Iterable[str] = (), **options: Any) -> Any:
    """Declare a task, bare or with options."""

    def declare(function: Callable[..., Any]) -> Task[..., Any, Any]:
        definition = TaskDefinition(function, name, aliases, options)
        registry.register(definition)
        return Task(definition)

    return declare if function is None else declare(function)
