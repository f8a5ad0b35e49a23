"""Bytes that are not UTF-8, inside a pydantic model or dataclass.

Such a class has a config of its own, by which bytes are text, and values that are stored already rely on that. So only
bytes that cannot be text get another form: {"$base64": "..."}.
"""

import base64
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any
from uuid import uuid4

from orchestrator.definitions import parts

TAG = "$base64"


def tagged(data: bytes) -> dict[str, str]:
    return {TAG: base64.urlsafe_b64encode(data).decode()}


def dump(value: Any, to_json: Callable[[Any], Any]) -> Any:
    """What `to_json` gives, with a tag for the bytes that it cannot spell."""
    found: list[bytes] = []
    _with_bytes(value, lambda data: found.append(data) or data)  # type: ignore[func-returns-value]
    if not found:
        return to_json(value)
    with suppress(ValueError):
        form = to_json(value)
        # In a union, pydantic falls back to base64 that the model would read as text.
        if _texts_in(form).isdisjoint(tagged(data)[TAG] for data in found):
            return form
    # Text stands in for the bytes, to show where the serializers put them. Those that a serializer encodes stay.
    prefix = uuid4().hex
    stand_ins = {f"{prefix} {number}": data for number, data in enumerate(found)}

    def dump_with(chosen: Container[str]) -> Any:
        names = iter(stand_ins)
        return to_json(_with_bytes(value, lambda data: name.encode() if (name := next(names)) in chosen else data))

    form = dump_with(_texts_in(dump_with(stand_ins)))
    return _with_texts(form, lambda text: tagged(stand_ins[text]) if text in stand_ins else text)


def untagged(form: Any) -> Any:
    """With bytes in place of the tags. It is the form itself if it has none."""
    if _is_tag(form):
        return base64.urlsafe_b64decode(form[TAG])
    return parts.changed(form, lambda _, part: untagged(part))


def _is_tag(form: Any) -> bool:
    return isinstance(form, dict) and len(form) == 1 and isinstance(form.get(TAG), str)


def _with_bytes(value: Any, change: Callable[[bytes], bytes]) -> Any:
    if not isinstance(value, bytes):
        return parts.changed(value, lambda _, part: _with_bytes(part, change), passing_over=parts.ATOMS - {bytes})
    try:
        value.decode()
    except UnicodeDecodeError:
        return change(value)
    return value


def _with_texts(form: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(form, str):
        return change(form)
    return parts.changed(form, lambda _, part: _with_texts(part, change), passing_over=parts.ATOMS - {str})


def _texts_in(form: Any) -> set[str]:
    if isinstance(form, dict | list):
        return {text for part in (form.values() if isinstance(form, dict) else form) for text in _texts_in(part)}
    return {form} if isinstance(form, str) else set()
