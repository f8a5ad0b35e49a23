"""A declared function, and a checked call of it."""

import inspect
import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from inspect import BoundArguments
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, unquote

from pydantic_core import to_jsonable_python

from orchestrator.conf import settings
from orchestrator.definitions import binary, defaults, limits, parts, secrets
from orchestrator.definitions.annotations import signature_of
from orchestrator.definitions.options import (
    CommonOptions,
    Options,
    TaskOptions,
    check_debounce_key,
    check_fair,
    check_key,
    check_labels,
    check_limits,
    check_rates,
    check_resources,
    check_weight,
)
from orchestrator.definitions.signature import Input, Signature
from orchestrator.definitions.templates import Computed, fill
from orchestrator.errors import Permanent

T = TypeVar("T")
DJANGO_PREFIX = "django:"
LOOP, THREAD, REMOTE = "loop", "thread", "remote:"
FENCE = "fence"
"""In a remote task's input."""


class Definition:
    OPTIONS: ClassVar[Collection[str]]
    HIDDEN_PARAMETERS: ClassVar[int] = 0

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        aliases: Iterable[str],
        options: Mapping[str, Any],
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"Expected a function, not {limits.shown(function)}. Pass options by keyword.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is a generator, so its body would never run. Return a list.")
        self.function: Callable[..., Any] = function
        self.origin = f"{_module_name(function)}.{function.__qualname__}"
        former = [aliases] if isinstance(aliases, str) else aliases
        self.name = _check_name("`name`", self.origin if name is None else name)
        self.names = (self.name, *(_check_name("A name in `aliases`", alias) for alias in former))
        self.signature = Signature(self.name, function, skip=self.HIDDEN_PARAMETERS)
        self.options = Options().plus(options, self.OPTIONS, self.signature.parameters)
        if self.options.remote:
            self.function = self._stand_in = _in_place_of_remote(self.name, function)

    @property
    def has_body(self) -> bool:
        """A remote task has one only while a test stubs it."""
        return not (self.options.remote and self.function is self._stand_in)

    @cached_property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.function, inspect.unwrap(self.function))))

    @property
    def runs_on(self) -> str | None:
        """Where its tasks run, if not in a worker's child."""
        if self.options.remote:
            return remotely(self.name)
        return (LOOP if self.is_async else THREAD) if self.options.io_bound else None

    def call(self, options: Options, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Call":
        if self.options.remote and FENCE in kwargs:
            raise TypeError(f"The remote task {self.name} takes no `{FENCE}`. Its input gets that by itself.")
        return self.fill(options, *self.signature.encode_call(args, kwargs))

    def fill(self, options: Options, bound: BoundArguments, input: Input, passed: dict[str, Any]) -> "Call":
        options = self.with_defaults(options)
        key = check_key(fill(options.key, bound))
        resources = combine_resources(
            *([fill(each, bound) for each in group] for group in (options.exclusive, options.shared))
        )
        labels = dict(_pairs(options.labels, bound, check_labels))
        if len(labels) > limits.LABELS:
            raise ValueError(f"{len(labels):,} labels are over the limit of {limits.LABELS}.")
        # Where a name comes twice the stricter one counts, so that using() cannot loosen anything.
        permits = dict(sorted(_pairs(options.limit, bound, check_limits), reverse=True))
        rates = {
            (name, period): starts
            for name, (starts, period) in sorted(_pairs(options.rate, bound, check_rates), reverse=True)
        }
        if len(resources) + len(permits) + len(rates) > limits.RESOURCES:
            raise ValueError(f"The resources, limits and rates together are over the limit of {limits.RESOURCES:,}.")
        call = Call(self, options, input, passed, resources, labels, key, permits, rates)
        if options.fair is not None:
            call.fair = check_fair(fill(options.fair, bound))
        if options.weight is not None:
            call.weight = check_weight(fill(options.weight, bound))
        if options.debounce is not None:
            own_key = check_debounce_key(fill(options.debounce_key, bound))
            call.debounce_key = _spelled(bound.arguments) if own_key is None else own_key
        elif options.debounce_key is not None and "debounce" not in options.given:
            raise ValueError(f"{self.name} has a `debounce_key`, but no `debounce`.")
        return call

    def with_defaults(self, options: Options | None = None) -> Options:
        return options or self.options


class TaskDefinition(Definition):
    OPTIONS = TaskOptions.__optional_keys__

    def with_defaults(self, options: Options | None = None) -> Options:
        return defaults.applied_to(options or self.options)


class InternalDefinition(Definition):
    """A task of the orchestrator's own, which takes none of the project's defaults."""

    OPTIONS = TaskOptions.__optional_keys__


class ProcessDefinition(Definition):
    OPTIONS = CommonOptions.__optional_keys__
    HIDDEN_PARAMETERS = 1

    def __init__(self, function: Callable[..., Any], *rest: Any) -> None:
        super().__init__(function, *rest)
        if not self.is_async or not signature_of(function).parameters:
            raise TypeError(f"The process {self.name} must be an `async def` whose first parameter is `p: Process`.")


@dataclass(slots=True)
class Call:
    definition: Definition
    options: Options
    input: Input
    passed: dict[str, Any]
    resources: dict[str, bool]
    """Each name, and whether it is wanted exclusively."""
    labels: dict[str, str]
    key: str | None
    limits: dict[str, int]
    rates: dict[tuple[str, int], int]
    """By name and period in seconds, the number of starts."""
    fair: str | None = None
    weight: float | None = None
    debounce_key: str | None = None
    scheduled_for: str | None = None
    """In ISO 8601."""


def remotely(name: str) -> str:
    """A remote worker asks for tasks by name, so each name has a `runs_on` of its own."""
    return REMOTE + quote(name)


def remote_name(runs_on: str | None) -> str | None:
    return unquote(runs_on.removeprefix(REMOTE)) if runs_on and runs_on.startswith(REMOTE) else None


def _in_place_of_remote(name: str, declaration: Callable[..., Any]) -> Callable[..., Any]:
    if FENCE in signature_of(declaration).parameters:
        raise TypeError(f"The remote task {name} cannot have a parameter `{FENCE}`. Its input gets that by itself.")

    @wraps(declaration)
    def refuse(*_: Any, **__: Any) -> None:
        raise Permanent(f"{name} is remote, so it cannot run here. Enqueue it, or retry it if it was stored as local.")

    return refuse


def combine_resources(exclusive: Iterable[Any], shared: Iterable[Any]) -> dict[str, bool]:
    resources = {}
    for option, groups in (("shared", shared), ("exclusive", exclusive)):
        for names in groups:
            resources.update(dict.fromkeys(check_resources(option, names), option == "exclusive"))
    if len(resources) > limits.RESOURCES:
        raise ValueError(
            f"{len(resources):,} resources are over the limit of {limits.RESOURCES:,}. Name one that covers them all."
        )
    return resources


def _spelled(arguments: Mapping[str, Any]) -> str:
    """The same text for equal arguments, in whatever order their keys and sets are."""

    def ordered(value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return parts.changed(value, lambda _, part: ordered(part))

    value = ordered(dict(arguments))
    form = binary.dump(value, partial(to_jsonable_python, bytes_mode="base64", fallback=_type_of))
    if settings().encryption_keys:
        form = secrets.both_forms("An argument", value, form, secrets.ANYTHING.dump_python)[1] or form
    return json.dumps(form, sort_keys=True)


def _type_of(default: object) -> str:
    """Only a parameter's default can have no JSON, and its text may differ from one program to the next."""
    return type(default).__name__


def _pairs(
    sources: Iterable[Any], bound: BoundArguments, check: Callable[[Any], Mapping[str, T]]
) -> list[tuple[str, T]]:
    found = (
        each.fill(bound) if isinstance(each, Computed) else {fill(each[0], bound): fill(each[1], bound)}
        for each in sources
    )
    return [pair for mapping in found for pair in check(mapping).items()]


def _check_name(what: str, name: str) -> str:
    if name == "":
        raise ValueError(f"{what} is empty.")
    return limits.check_stored_name(what, name)


def _module_name(function: Callable[..., Any]) -> str:
    """A script's tasks get the name under which a worker imports them."""
    if function.__module__ != "__main__":
        return function.__module__
    main = sys.modules["__main__"]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "__main__")).stem
