"""Payloads as JSON text. Text, unlike jsonb, gives back key order, NUL and large floats as they were."""

import json
import math
from collections.abc import Iterable
from typing import Any

from orchestrator.definitions.limits import PAYLOAD_BYTES, PAYLOAD_DEPTH, shown

SCALARS = (str, int, float, bool, type(None))

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def dump(what: str, value: Any) -> str:
    """The text of a plain JSON value."""
    inspect(what, value, plain=True)
    return join(what, value)


def join(what: str, value: Any) -> str:
    """The text of a value whose parts have been inspected."""
    try:
        text = _encode(value)
    except ValueError as error:
        raise ValueError(f"{what} cannot be stored as JSON: {error}") from None
    # For a lone surrogate, Python's escape is also JSON's.
    encoded = text.encode("utf-8", "backslashreplace")
    if len(encoded) > PAYLOAD_BYTES:
        raise too_large(what)
    return encoded.decode()


def inspect(what: str, value: Any, *, plain: bool) -> None:
    """Refuse a value that is too deep or plainly too large, in time bounded by the limits.

    With `plain`, also refuse whatever JSON would not give back as it is.
    """
    if value is None or type(value) is int or (type(value) is str and len(value) < PAYLOAD_BYTES):
        return
    room = PAYLOAD_BYTES
    pending: list[tuple[Iterable[Any], int]] = [((value,), 0)]
    while pending:
        items, depth = pending.pop()
        for item in items:
            room -= 1 + (len(item) if isinstance(item, str | bytes | dict | list | tuple | set) else 0)
            if room < 0:
                raise too_large(what)
            if plain:
                _require_plain(what, item)
            if isinstance(item, dict | list | tuple | set):
                if depth == PAYLOAD_DEPTH:
                    raise ValueError(f"{what} is nested deeper than the limit of {PAYLOAD_DEPTH} levels.")
                pending.append(([*item, *item.values()] if isinstance(item, dict) else item, depth + 1))


def too_large(what: str) -> ValueError:
    return ValueError(f"{what} is over the limit of 2 MB. Store the data elsewhere and pass a reference.")


def _require_plain(what: str, item: Any) -> None:
    if isinstance(item, float) and not math.isfinite(item):
        raise ValueError(f"{what} holds {item}, which JSON cannot store. Use None or text for it.")
    if isinstance(item, dict):
        for key in item:
            if not isinstance(key, str):
                raise TypeError(f"{what} has the key {shown(key)}, but JSON keys are text. Convert or annotate it.")
    elif not isinstance(item, (*SCALARS, list)):
        raise TypeError(
            f"{what} holds a value of type {type(item).__name__}, which is not plain JSON. "
            "Annotate its type, or use dicts, lists, text and numbers."
        )
