"""Payloads as JSON text. Text, unlike jsonb, gives back key order, NUL and large floats as they were.

A payload whose moments have time zones has a second line of JSON, which names them (`zones.py`). One that
holds secrets has them masked, and has a third line in which they are not.
"""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from django.conf import settings as django_settings
from django.db.models import Model, QuerySet
from django.utils.functional import Promise
from pydantic import PydanticUserError, TypeAdapter

from orchestrator.conf import settings
from orchestrator.definitions import secrets
from orchestrator.definitions.limits import PAYLOAD_BYTES, PAYLOAD_BYTES_WITH_STORAGE, PAYLOAD_DEPTH, shown
from orchestrator.definitions.zones import Zones

SCALARS = (str, int, float, bool, type(None))
BUILT_IN = frozenset({*SCALARS, list, dict, tuple, set})

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str).encode


def dump(what: str, value: Any) -> str:
    """The text of a plain JSON value."""
    inspect(what, value, plain=True)
    return join(what, value)


def load(text: str) -> Any:
    return json.loads(shown_text(text))


def shown_text(text: str) -> str:
    return text.partition("\n")[0]


def zones_in(text: str) -> Any:
    return json.loads(text.split("\n")[1]) if "\n" in text else None


def revealed(text: str) -> Any:
    """With its secrets, so only for the code that it was meant for."""
    lines = text.split("\n")
    return json.loads(lines[2 if len(lines) > 2 else 0])


def untyped(text: str) -> Any:
    return secrets.wrapped(load(text), revealed(text)) if text.count("\n") > 1 else load(text)


def without_secrets(text: str) -> str:
    return "\n".join(text.split("\n")[:2])


def most_bytes() -> int:
    has_storage = django_settings.configured and settings().payload_storage
    return PAYLOAD_BYTES_WITH_STORAGE if has_storage else PAYLOAD_BYTES


def join(what: str, value: Any, zones: Zones = None, with_secrets: Any = None) -> str:
    """The text of a value whose parts have been inspected."""
    if with_secrets is not None:
        return f"{join(what, value)}\n{json.dumps(zones)}\n{join(what, with_secrets)}"
    try:
        text = _encode(value)
    except ValueError as error:
        raise ValueError(f"{what} cannot be stored as JSON: {error}") from None
    # For a lone surrogate, Python's escape is also JSON's.
    encoded = text.encode("utf-8", "backslashreplace")
    if len(encoded) > PAYLOAD_BYTES and len(encoded) > most_bytes():
        raise too_large(what)
    return f"{encoded.decode()}\n{json.dumps(zones)}" if zones else encoded.decode()


def inspect(what: str, value: Any, *, plain: bool) -> bool:
    """Refuse a value that is too deep or plainly too large, in time bounded by the limits.

    With `plain`, also refuse whatever JSON would not give back as it is. True if a part's type is not built in.
    """
    if value is None or type(value) is int or (type(value) is str and len(value) < PAYLOAD_BYTES):
        return False
    size, limit, is_unusual = 0, PAYLOAD_BYTES, False
    pending: list[tuple[Iterable[Any], int]] = [((value,), 0)]
    while pending:
        items, depth = pending.pop()
        for item in items:
            size += 1 + (len(item) if isinstance(item, str | bytes | dict | list | tuple | set) else 0)
            if size > limit and size > (limit := most_bytes()):
                raise too_large(what)
            is_unusual = is_unusual or type(item) not in BUILT_IN
            if plain:
                _require_plain(what, item)
            if isinstance(item, dict | list | tuple | set):
                if depth == PAYLOAD_DEPTH:
                    raise too_deep(what)
                pending.append(([*item, *item.values()] if isinstance(item, dict) else item, depth + 1))
    return is_unusual


class TooLarge(ValueError):
    pass


def too_deep(what: str) -> ValueError:
    return TooLarge(f"{what} is nested deeper than the limit of {PAYLOAD_DEPTH} levels.")


def too_large(what: str) -> ValueError:
    remedy = "Set PAYLOAD_STORAGE, or store" if most_bytes() == PAYLOAD_BYTES else "Store"
    return TooLarge(
        f"{what} is over the limit of {most_bytes() >> 20} MB. {remedy} the data elsewhere and pass a reference."
    )


def _require_plain(what: str, item: Any) -> None:
    if isinstance(item, float) and not math.isfinite(item):
        raise ValueError(f"{what} holds {item}, which JSON cannot store. Use None or text for it.")
    if isinstance(item, dict):
        for key in item:
            if not isinstance(key, str):
                raise TypeError(f"{what} has the key {shown(key)}, but JSON keys are text. Convert or annotate it.")
    elif not isinstance(item, (*SCALARS, list, Promise)):
        raise TypeError(f"{what} holds a value of type {type(item).__name__}, which is not plain JSON. {_remedy(item)}")


def _remedy(item: Any) -> str:
    if isinstance(item, Model | QuerySet):
        return "Pass a model's `pk`, or a list of them."
    with suppress(PydanticUserError):
        if isinstance(item, Iterator) or TypeAdapter(type(item)).core_schema["type"] != "any":
            return "Annotate its type, or use dicts, lists, text and numbers."
    return "Use dicts, lists, text and numbers."
