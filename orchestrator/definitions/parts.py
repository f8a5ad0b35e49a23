"""Goes through the containers, dataclasses and models that a value is made of."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

ATOMS = frozenset[type]({str, int, float, bool, bytes, type(None)})

Change = Callable[[str, Any], Any]
"""Takes a part's label, which is the same after a trip through JSON, and the part."""


def changed(value: Any, change: Change, passing_over: frozenset[type] = ATOMS) -> Any:
    """A copy with each direct part changed, or the value itself if no part differs."""

    def new(label: object, part: Any) -> Any:
        return part if type(part) in passing_over else change(_spelled(label), part)

    if isinstance(value, list | tuple | deque | set | frozenset):
        is_set = isinstance(value, set | frozenset)
        items = [new(item if is_set else index, item) for index, item in enumerate(value)]
        if _are_same(items, value):
            return value
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        keys = [new(("key", key), key) for key in value]
        items = [new(key, item) for key, item in value.items()]
        if _are_same(keys, value) and _are_same(items, value.values()):
            return value
        other = copy.copy(value)
        other.clear()
        other.update(dict(zip(keys, items, strict=True)))
        return other
    other = value
    for name, part in fields_of(value).items():
        if (replacement := new(name, part)) is not part:
            other = copy.copy(value) if other is value else other
            if name in (getattr(other, "model_extra", None) or ()):
                other.model_extra[name] = replacement
            else:
                object.__setattr__(other, name, replacement)  # it may be frozen
    return other


def fields_of(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _spelled(label: object) -> str:
    return str(label) if type(label) in (str, int) else to_json(label, bytes_mode="base64", fallback=str).decode()


def _are_same(new: list[Any], old: Any) -> bool:
    return all(one is other for one, other in zip(new, old, strict=True))
