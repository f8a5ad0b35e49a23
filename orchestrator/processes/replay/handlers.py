"""The handlers of updates and queries."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from orchestrator.definitions import payloads
from orchestrator.definitions.signature import Signature


class Handler:
    def __init__(self, kind: str, name: str, function: Callable[..., Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"The handler for {name!r} must be a plain def. Let it set a variable for p.until.")
        self._kind = kind
        self._name = name
        self._function = function

    def check(self, payload: str, *, was_typed: bool) -> None:
        """Raises for a bad payload, without running the handler."""
        self._arguments(payload)
        if was_typed and next(iter(self._signature.parameters.values())).annotation is inspect.Parameter.empty:
            raise TypeError(f"The handler for {self._name!r} has no annotation, so its payload must be plain JSON.")

    def answer(self, payload: str) -> str:
        args, kwargs = self._arguments(payload)
        return self._signature.encode_result(self._function(*args, **kwargs))

    @cached_property
    def _signature(self) -> Signature:
        return Signature(f"the {self._kind} {self._name!r}", self._function)

    def _arguments(self, payload: str) -> tuple[list[Any], dict[str, Any]]:
        first = next(iter(self._signature.parameters.values()), None)
        if payload == "null" and (first is None or first.default is not first.empty):
            return self._signature.arrange({}, {}, 0)
        if first is None:
            raise TypeError(f"The {self._kind} {self._name!r} takes no payload.")
        return self._signature.arrange(
            {first.name: payloads.revealed(payload)}, {first.name: payloads.zones_in(payload)}, 1
        )
