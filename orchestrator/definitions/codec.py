"""Turns a value into plain JSON and back, as its annotation says."""

import dataclasses
import inspect
import json
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from orchestrator.definitions import payloads
from orchestrator.definitions.limits import shown

# Left alone, pydantic would turn NaN into null and refuse bytes that are not UTF-8.
CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")
EXACT = (int, str, bool)


class Codec:
    def __init__(self, what: str, annotation: Any) -> None:
        self._what = what
        self._annotation = annotation
        self._adapter: TypeAdapter[tuple[Any]] | None = None
        if annotation not in (Any, object, inspect.Parameter.empty):
            try:
                # Inside a tuple, since pydantic takes no config for a bare model or dataclass.
                self._adapter = TypeAdapter(tuple[annotation], config=CONFIG)
            except PydanticUserError:
                raise TypeError(
                    f"{what} is annotated as {annotation!r}, which cannot be stored as JSON. "
                    "Use an id, or a type that pydantic knows."
                ) from None

    def encode(self, value: Any) -> tuple[Any, Any]:
        """The value as it will arrive, and its plain JSON form."""
        plain = self._adapter is None or (type(value) is self._annotation and type(value) in EXACT)
        payloads.inspect(self._what, value, plain=plain)
        if plain or self._adapter is None:
            return value, value
        try:
            (checked,) = self._adapter.validate_python((value,))
            (form,) = self._adapter.dump_python((checked,), mode="json", round_trip=True, by_alias=True, warnings=False)
        except ValidationError as error:
            raise self._explain(error) from None
        except (PydanticSerializationError, ValueError, TypeError) as error:
            raise TypeError(f"{self._what} cannot be stored as JSON: {error}") from None
        payloads.inspect(self._what, form, plain=True)
        arriving = self.decode(form)
        if arriving != checked and _essence(arriving) != _essence(checked):
            raise TypeError(
                f"{self._what} would arrive changed: {shown(checked)} as {shown(arriving)}. Annotate its exact type."
            )
        return arriving, form

    def decode(self, form: Any) -> Any:
        if self._adapter is None or (type(form) is self._annotation and type(form) in EXACT):
            return form
        try:
            return self._adapter.validate_json(json.dumps([form]), by_name=True)[0]
        except ValidationError as error:
            raise self._explain(error) from None

    def _explain(self, error: ValidationError) -> ValueError:
        first = error.errors()[0]
        path = "".join(f"[{part!r}]" for part in first["loc"][1:])
        where = f" at {path}" if path else ""
        return ValueError(f"{self._what} is wrong{where}: {first['msg']}, got {shown(first['input'])}.")


def _essence(value: Any) -> Any:
    """What makes two values the same, where `==` is too strict: `eq=False`, or the hour that repeats."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    if isinstance(value, BaseModel):
        return type(value), _essence(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), [_essence(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return {key: _essence(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return isinstance(value, list), [_essence(item) for item in value]
    return value
