"""A function's parameters and result, as they are checked, stored and read back."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from inspect import BoundArguments, Parameter
from typing import Any, get_type_hints

from orchestrator.definitions import payloads
from orchestrator.definitions.codec import Codec
from orchestrator.definitions.limits import shown
from orchestrator.definitions.options import Options

RESULT = "return"


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], *, skip: int = 0) -> None:
        """`skip` counts the leading parameters that callers do not pass."""
        self._name = name
        self._function = function
        whole = inspect.signature(function)
        self._signature = whole.replace(parameters=list(whole.parameters.values())[skip:])
        self.parameters = self._signature.parameters

    def encode_call(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[BoundArguments, str, dict[str, Any]]:
        """The arguments as the body will see them, and those that were passed: as text, and by name."""
        bound = self.bind(args, kwargs, defaults=False)
        codecs, forms = self._codecs, {}
        for name, value in bound.arguments.items():
            variadic = self.parameters[name].kind is Parameter.VAR_POSITIONAL
            bound.arguments[name], forms[name] = codecs[name].encode(list(value) if variadic else value)
        passed = dict(bound.arguments)
        if len(passed) < len(self.parameters):
            bound.apply_defaults()
        return bound, payloads.join(f"The input of {self._name} ({', '.join(forms)})", forms), passed

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, defaults: bool = True) -> BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}({', '.join(self.parameters)}): {self._explain(error, kwargs)}") from None
        if defaults:
            bound.apply_defaults()
        return bound

    def check_annotations(self) -> None:
        _ = self._codecs

    def decode_call(self, text: str) -> BoundArguments:
        forms = json.loads(text)
        arguments = {name: self._codecs[name].decode(forms[name]) for name in self.parameters if name in forms}
        bound = BoundArguments(self._signature, arguments)
        if len(forms) == len(arguments) == len(self.parameters):
            return bound
        bound.apply_defaults()
        if misfits := sorted(
            (forms.keys() - self.parameters.keys()) | (self.parameters.keys() - bound.arguments.keys())
        ):
            raise TypeError(f"The stored call no longer fits the parameters of {self._name}: {', '.join(misfits)}.")
        return bound

    def encode_result(self, value: Any) -> str:
        return payloads.join(f"The result of {self._name}", self._codecs[RESULT].encode(value)[1])

    def decode_result(self, text: str) -> Any:
        return self._codecs[RESULT].decode(json.loads(text))

    def _explain(self, error: TypeError, kwargs: Mapping[str, Any]) -> str:
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in self.parameters.values())
        for name in () if takes_any else kwargs.keys() - self.parameters.keys():
            hint = f" For the option, write .using({name}=...)." if name in Options.__slots__ else ""
            return f"unexpected keyword argument {shown(name)}.{hint}"
        return str(error)

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        # Built at first use, when the names in forward references exist.
        try:
            hints = get_type_hints(self._function, include_extras=True)
        except NameError as error:
            raise TypeError(f"The annotations of {self._name} must resolve when it runs: {error}.") from None
        codecs = {RESULT: Codec(f"The result of {self._name}", hints.get(RESULT, Any))}
        for name, parameter in self.parameters.items():
            hint: Any = hints.get(name, Any)
            if hint is not Any and parameter.kind is Parameter.VAR_POSITIONAL:
                hint = list[hint]
            elif hint is not Any and parameter.kind is Parameter.VAR_KEYWORD:
                hint = dict[str, hint]
            codecs[name] = Codec(f"Argument {name!r} of {self._name}", hint)
        return codecs
