import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Generic, ParamSpec, Self, TypeVar

from orchestrator.definitions.definition import Call, Definition
from orchestrator.definitions.limits import shown

P = ParamSpec("P")
R = TypeVar("R")


class Declared(Generic[P, R]):
    """A definition, and the options for its next calls. `P` are its parameters and `R` is its result."""

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function)  # type: ignore[arg-type]
        self.definition = definition
        self.options = definition.options
        self.name = definition.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _with(self, options: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed.options = self.options.plus(options, {*self.definition.OPTIONS, "step"})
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
