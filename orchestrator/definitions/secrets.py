"""pydantic's SecretStr and SecretBytes, whose JSON is a row of asterisks."""

import base64
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from pydantic import SecretBytes, SecretStr, TypeAdapter

from orchestrator.conf import settings
from orchestrator.definitions import binary, parts

KINDS = SecretStr, SecretBytes
MASK = "**********"
ANYTHING = TypeAdapter(object)


def found_in(value: Any, bytes_mode: str = "base64") -> Iterator[tuple[SecretStr | SecretBytes, str]]:
    """Each with the way in which its place in the value spells bytes."""
    if isinstance(value, KINDS):
        yield value, bytes_mode
        return
    config = getattr(value, "model_config", getattr(value, "__pydantic_config__", None))
    inner: list[Any] = []
    parts.changed(value, lambda _, part: inner.append(part) or part)  # type: ignore[func-returns-value]
    for part in inner:
        yield from found_in(part, bytes_mode if config is None else config.get("val_json_bytes", "utf8"))


def both_forms(what: str, value: Any, form: Any, dump: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The JSON `form` of a value with its secrets masked, and with them in it. The latter is None if it has none.

    `dump` is pydantic's Python mode, which gives the same shape with the secrets still in their places.
    """
    texts = {id(secret): _spelled(secret.get_secret_value(), mode) for secret, mode in found_in(value)}
    if texts and not settings().encryption_keys:
        raise ValueError(f"{what} holds a secret, which would be stored as plain text. Set ENCRYPTION_KEYS.")

    def fill(texts: dict[int, Any], form: Any, shape: Any) -> Any:
        if isinstance(form, dict) and isinstance(shape, dict) and len(form) == len(shape):
            return dict(zip(form, map(partial(fill, texts), form.values(), shape.values()), strict=True))
        if isinstance(form, list) and isinstance(shape, Collection) and len(form) == len(shape):
            return list(map(partial(fill, texts), form, shape))
        return texts.get(id(shape), form)

    if not texts:
        return form, None
    shape = dump(value)  # a model's own serializer may have put them in `form`
    return fill(dict.fromkeys(texts, MASK), form, shape), fill(texts, form, shape)


def wrapped(masked: Any, revealed: Any) -> Any:
    """For a reader who has no annotation: plain JSON, with a SecretStr for each mask."""
    if masked == revealed:
        return revealed
    if isinstance(masked, dict):
        return {name: wrapped(each, revealed[name]) for name, each in masked.items()}
    if isinstance(masked, list):
        return list(map(wrapped, masked, revealed))
    return SecretStr(revealed) if isinstance(revealed, str) else SecretBytes(binary.untagged(revealed))


def _spelled(secret: str | bytes, mode: str) -> Any:
    if isinstance(secret, str):
        return secret
    try:
        return {"base64": base64.urlsafe_b64encode, "hex": base64.b16encode}.get(mode, bytes)(secret).decode()
    except UnicodeDecodeError:
        return binary.tagged(secret)
