"""Names that depend on a call: templates such as `repo:{repo}`, and callables."""

import re
from collections.abc import Callable, Collection
from datetime import date, time
from decimal import Decimal
from enum import Enum
from inspect import BoundArguments, Parameter
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from string import Formatter
from typing import Any
from uuid import UUID

from pydantic import AnyUrl

from orchestrator.definitions.annotations import signature_of
from orchestrator.definitions.limits import shown

# A list or an object has no one spelling, so two calls for one resource could get two names.
SPELLABLE = (
    str,
    int,
    float,
    type(None),
    UUID,
    Decimal,
    Enum,
    date,
    time,
    PurePath,
    AnyUrl,
    IPv4Address,
    IPv6Address,
)


class _Speller(Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if not isinstance(value, SPELLABLE):
            raise TypeError(f"{shown(value)} is not a single value; use one of its fields, or a callable")
        return super().convert_field(value, conversion)


SPELLER = _Speller()


class Template:
    def __init__(self, option: str, text: str, parameters: Collection[str]) -> None:
        self._what = f"The template {shown(text)} in `{option}`"
        self._text = text
        try:
            fields = [field for _, field, _, _ in SPELLER.parse(text) if field is not None]
        except ValueError as error:
            raise ValueError(f"{self._what} is malformed: {error}. Double a brace to mean it literally.") from None
        for field in fields:
            if re.split(r"[.\[]", field)[0] not in parameters:
                raise ValueError(
                    f"{self._what} uses {{{field}}}, which is not a parameter. "
                    f"The parameters are: {', '.join(parameters) or 'none'}."
                )

    def fill(self, call: BoundArguments) -> str:
        try:
            return SPELLER.vformat(self._text, (), call.arguments)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{self._what} cannot be filled: {type(error).__name__}: {error}.") from None


class Computed:
    """A callable gets the arguments that it names or, if it has names of its own, the whole call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        own = signature_of(function).parameters.values()
        self._names = [each.name for each in own]
        self._takes_names = all(each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in own)
        self._takes_rest = any(each.kind is Parameter.VAR_KEYWORD for each in own) and not any(
            each.kind is Parameter.VAR_POSITIONAL for each in own
        )

    def fill(self, call: BoundArguments) -> Any:
        if self._takes_names and all(name in call.arguments for name in self._names):
            return self._function(**{name: call.arguments[name] for name in self._names})
        if self._takes_rest:
            return self._function(**dict(zip(call.arguments, call.args, strict=False)), **call.kwargs)
        return self._function(*call.args, **call.kwargs)


def fill(source: Any, call: BoundArguments) -> Any:
    return source.fill(call) if isinstance(source, Template | Computed) else source
