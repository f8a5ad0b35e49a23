"""Makes annotations that programmers commonly write into ones that pydantic can store."""

import dataclasses
import inspect
import sys
import typing
from collections import abc
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import GetCoreSchemaHandler

AS_LISTS = (abc.Iterable, abc.Collection, abc.Sequence, abc.Reversible, abc.Container)


def signature_of(function: abc.Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14, reading a signature evaluates its annotations, whose classes may be defined further down."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def storable(annotation: Any) -> Any:
    if sys.version_info < (3, 12):
        _adopt_typed_dicts(annotation, [])
    return _with_lists(annotation)


def _with_lists(annotation: Any) -> Any:
    """JSON has one kind of sequence, and a list is all of these."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return annotation
    if origin is Annotated:
        return Annotated[_with_lists(arguments[0]), *arguments[1:]]
    inner = tuple(map(_with_lists, arguments))
    if (origin or annotation) in AS_LISTS:
        return list[inner[0]] if inner else list  # type: ignore[valid-type]
    if inner == arguments:
        return annotation
    return (Union if origin is UnionType else origin)[inner]


def _adopt_typed_dicts(annotation: Any, seen: list[Any]) -> None:
    """Before Python 3.12, pydantic takes only typing_extensions' TypedDict. Give each of typing's such a twin."""
    kind = get_origin(annotation) or annotation
    inner = list(get_args(annotation))
    has_fields = typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    if isinstance(kind, type) and has_fields and kind not in seen:
        seen.append(kind)
        with suppress(NameError):  # pydantic names the cause
            hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
            inner += hints.values()
            if typing.is_typeddict(kind):
                _give_twin(kind, hints)
    for each in inner:
        _adopt_typed_dicts(each, seen)


def _give_twin(original: Any, hints: dict[str, Any]) -> None:
    def marked(name: str, hint: Any) -> Any:
        is_marked = get_origin(hint) in (typing.Required, typing.NotRequired)
        return hint if is_marked or name in original.__required_keys__ else typing.NotRequired[hint]

    make: Any = typing_extensions.TypedDict
    twin = make(original.__name__, {name: marked(name, hint) for name, hint in hints.items()})

    def schema(source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler.generate_schema(twin)

    original.__get_pydantic_core_schema__ = schema
