"""A function's parameters and result, as they are checked, stored and read back."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import BoundArguments, Parameter
from typing import Any, NamedTuple, get_type_hints

from orchestrator.definitions import payloads
from orchestrator.definitions.annotations import signature_of
from orchestrator.definitions.codec import Codec
from orchestrator.definitions.limits import shown
from orchestrator.definitions.options import Options

RESULT = "return"
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
DECORATED = (
    " These are the parameters of the function under its decorator. If the decorator supplies or takes an argument, "
    "put @task on a plain function that has only the callers' parameters, and call the decorated one from there."
)


class Input(NamedTuple):
    """A call's arguments, as they are stored."""

    text: str
    by_position: int | None = None
    """How many the caller passed by position. None stands for as many as can be."""


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], *, skip: int = 0) -> None:
        """`skip` counts the leading parameters that callers do not pass."""
        self._name = name
        self._function = function
        whole = signature_of(function)
        self._signature = whole.replace(parameters=list(whole.parameters.values())[skip:])
        self.parameters = self._signature.parameters
        self._positional = [each for each in self.parameters.values() if each.kind in POSITIONAL]
        self._required = {
            name
            for name, each in self.parameters.items()
            if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        self._decorator_hint = DECORATED if hasattr(function, "__wrapped__") else ""

    def encode_call(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[BoundArguments, Input, dict[str, Any]]:
        """The arguments as the body will see them, and those that were passed: as they are stored, and by name."""
        bound = self.bind(args, kwargs, defaults=False)
        forms: dict[str, Any] = {}
        zones: dict[str, Any] = {}
        secret: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            given = list(value) if self.parameters[name].kind is Parameter.VAR_POSITIONAL else value
            bound.arguments[name], forms[name], found, with_secrets = self._codec(name).encode(given)
            if found:
                zones[name] = found
            if with_secrets is not None:
                secret[name] = with_secrets
        passed = dict(bound.arguments)
        if len(passed) < len(self.parameters):
            bound.apply_defaults()
        text = payloads.join(
            f"The input of {self._name} ({', '.join(forms)})", forms, zones, forms | secret if secret else None
        )
        return bound, Input(text, len(args)), passed

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, defaults: bool = True) -> BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            cause = f"{self._explain(error, kwargs)}{self._decorator_hint}"
            raise TypeError(f"{self._name}({', '.join(self.parameters)}): {cause}") from None
        if defaults:
            bound.apply_defaults()
        return bound

    def check_annotations(self) -> None:
        _ = self._codecs

    def decode_call(self, stored: Input) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as the caller passed them, which a decorator can tell from any other way."""
        return self.arrange(payloads.revealed(stored.text), payloads.zones_in(stored.text) or {}, stored.by_position)

    def by_name(self, stored: Input) -> dict[str, Any]:
        """For arguments that were all passed by name."""
        return self.decode_call(Input(stored.text, 0))[1]

    def arrange(
        self, forms: Mapping[str, Any], zones: Mapping[str, Any], by_position: int | None = None
    ) -> tuple[list[Any], dict[str, Any]]:
        self._require_fit(forms)
        named: dict[str, Any] = {}
        rest: list[Any] = []
        more: dict[str, Any] = {}
        count = len(self._positional) if by_position is None else by_position
        for index, (name, parameter) in enumerate(self.parameters.items()):
            if name not in forms:
                continue
            value = self._codec(name).decode(forms[name], zones.get(name))
            if parameter.kind is Parameter.VAR_POSITIONAL:
                rest, count = value, index if value else count
            elif parameter.kind is Parameter.VAR_KEYWORD:
                more = value
            else:
                named[name] = value
                count = max(count, index + 1) if parameter.kind is Parameter.POSITIONAL_ONLY else count
        return [*(named.pop(each.name, each.default) for each in self._positional[:count]), *rest], named | more

    def encode_result(self, value: Any) -> str:
        return payloads.join(f"The result of {self._name}", *self._codec(RESULT).encode(value)[1:])

    def decode_result(self, text: str) -> Any:
        return self._codec(RESULT).decode(payloads.revealed(text), payloads.zones_in(text))

    def for_other_languages(self, stored: str) -> dict[str, Any]:
        """The arguments as one flat object of plain JSON, with the defaults."""
        forms, flat = payloads.revealed(stored), {}
        for name, parameter in self.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                flat.update(forms.pop(name, {}))
            elif name not in forms and parameter.default is not parameter.empty:
                with suppress(TypeError, ValueError):  # it has no JSON
                    default = self._codec(name).encode(parameter.default)
                    flat[name] = default.form if default.with_secrets is None else default.with_secrets
        return {**flat, **forms}

    def codecs(self) -> dict[str, Codec]:
        """Of the result, and of the parameters that can be passed."""
        return {name: each for name, each in self._codecs.items() if isinstance(each, Codec)}

    def _require_fit(self, forms: Mapping[str, Any]) -> None:
        if not self._required <= forms.keys() <= self.parameters.keys():
            misfits = sorted((forms.keys() - self.parameters.keys()) | (self._required - forms.keys()))
            raise TypeError(f"The stored call no longer fits the parameters of {self._name}: {', '.join(misfits)}.")

    def _codec(self, name: str) -> Codec:
        codec = self._codecs[name]
        if isinstance(codec, str):
            raise TypeError(codec)
        return codec

    def _explain(self, error: TypeError, kwargs: Mapping[str, Any]) -> str:
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in self.parameters.values())
        for name in () if takes_any else kwargs.keys() - self.parameters.keys():
            hint = f" For the option, write .using({name}=...)." if name in Options.__slots__ else ""
            return f"unexpected keyword argument {shown(name)}.{hint}"
        return re.sub(r"missing a required (?:\S+ )?argument: (.*)", r"it needs the argument \1", f"{error}.")

    @cached_property
    def _codecs(self) -> dict[str, Codec | str]:
        """Built at first use, when the names in forward references exist. Text says why a name cannot be passed."""
        try:
            hints = get_type_hints(self._function, include_extras=True)
        except NameError as error:
            raise TypeError(f"The annotations of {self._name} must resolve when it runs: {error}.") from None
        codecs: dict[str, Codec | str] = {RESULT: Codec(f"The result of {self._name}", hints.get(RESULT, Any))}
        for name, parameter in self.parameters.items():
            hint: Any = hints.get(name, Any)
            if hint is not Any and parameter.kind is Parameter.VAR_POSITIONAL:
                hint = list[hint]
            elif hint is not Any and parameter.kind is Parameter.VAR_KEYWORD:
                hint = dict[str, hint]
            try:
                codecs[name] = Codec(f"Argument {name!r} of {self._name}", hint)
            except TypeError as error:
                codecs[name] = f"{error}{self._decorator_hint}"
                if parameter.default is parameter.empty:
                    raise TypeError(codecs[name]) from None
        return codecs
