"""Turns a value into plain JSON and back, as its annotation says."""

import inspect
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from django.db.models import Model
from pydantic import ConfigDict, PydanticUserError, SecretStr, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from orchestrator.definitions import annotations, binary, parts, payloads, secrets, stand_ins, zones
from orchestrator.definitions.limits import shown
from orchestrator.definitions.zones import Zones

# Left alone, pydantic would turn NaN into null and refuse bytes that are not UTF-8.
CONFIG = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")
EXACT = (int, str, bool)


class Encoded(NamedTuple):
    arriving: Any
    """The value as the body will see it."""
    form: Any
    """As plain JSON."""
    zones: Zones = None
    with_secrets: Any = None
    """If it has any. In `form` they are masked."""


class Codec:
    def __init__(self, what: str, annotation: Any) -> None:
        self._what = what
        self._annotation = annotation
        self._adapter: TypeAdapter[tuple[Any]] | None = None
        if annotation in (Any, object, inspect.Parameter.empty):
            return
        try:
            # Inside a tuple, since pydantic takes no config for a bare model or dataclass.
            self._adapter = TypeAdapter(tuple[annotations.storable(annotation)], config=CONFIG)  # type: ignore[misc,arg-type]
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0].replace("generate pydantic-core schema for", "store")
            raise TypeError(
                f"{what} is annotated as {annotation!r}, which cannot be stored as JSON. {cause}. Use an id in "
                "place of a model, a list in place of an iterator, or another type that pydantic knows."
            ) from None
        kinds = _kinds_in(self._adapter.core_schema)
        self._has_moments = not kinds.isdisjoint(("datetime", "time", "function-plain"))
        self._has_bytes_in_classes = "bytes" in kinds and not kinds.isdisjoint(("model", "dataclass", "typed-dict"))
        self._has_secrets = SecretStr in kinds
        self._has_iterables = "generator" in kinds
        self._takes_any_sequence = self._has_iterables or Sequence in kinds

    def encode(self, value: Any) -> Encoded:
        if type(value) is self._annotation and type(value) in EXACT:
            payloads.inspect(self._what, value, plain=True)
            return Encoded(value, value)
        if payloads.inspect(self._what, value, plain=False):
            value = stand_ins.resolve(self._what, value, iterables=self._adapter is not None)
        if self._adapter is None:
            payloads.inspect(self._what, value, plain=True)
            return Encoded(value, value)
        try:
            checked = self._listed(self._adapter.validate_python((value,))[0])
            to_json = partial(self._dump, mode="json")
            form = binary.dump(checked, to_json) if self._has_bytes_in_classes else to_json(checked)
        except ValidationError as error:
            raise self._explain(error) from None
        except (PydanticSerializationError, ValueError, TypeError) as error:
            raise TypeError(f"{self._what} cannot be stored as JSON: {error}") from None
        payloads.inspect(self._what, form, plain=True)
        found = zones.find(checked) if self._has_moments else None
        form, with_secrets = (
            secrets.both_forms(self._what, checked, form, self._dump) if self._has_secrets else (form, None)
        )
        arriving = self.decode(form if with_secrets is None else with_secrets, found)
        if arriving != checked and self._essence(arriving) != self._essence(checked):
            raise TypeError(
                f"{self._what} would arrive changed: {shown(checked)} as {self._shown(arriving)}. "
                "Annotate the one exact type of each part, or pass plain values and rebuild it in the body."
            )
        return Encoded(arriving, form, found, with_secrets)

    def decode(self, form: Any, found: Zones = None) -> Any:
        if self._adapter is None or (type(form) is self._annotation and type(form) in EXACT):
            return form
        try:
            return zones.restore(self._listed(self._load(form)), found)
        except ValidationError as error:
            raise self._explain(error) from None

    @property
    def adapter(self) -> TypeAdapter[tuple[Any]] | None:
        """For a tuple that holds the value. None if any plain JSON will do."""
        return self._adapter

    def _load(self, form: Any) -> Any:
        assert self._adapter
        try:
            return self._adapter.validate_json(json.dumps([form]), by_name=True)[0]
        except Exception:  # a validator that expects bytes may raise anything for a tag
            if (with_bytes := binary.untagged(form)) is form:
                raise
        return self._adapter.validate_python((with_bytes,), strict=False, by_name=True)[0]

    def _dump(self, value: Any, mode: Literal["python", "json"] = "python") -> Any:
        assert self._adapter
        return self._adapter.dump_python((value,), mode=mode, round_trip=True, by_alias=True, warnings=False)[0]

    def _shown(self, value: Any) -> str:
        return f"a value of type {type(value).__name__}" if self._has_secrets else shown(value)

    def _listed(self, value: Any) -> Any:
        """pydantic makes a field that is annotated as Iterable into an iterator, which could be read only once."""
        if not self._has_iterables:
            return value
        return parts.changed(list(value) if isinstance(value, Iterator) else value, lambda _, part: self._listed(part))

    def _essence(self, value: Any) -> Any:
        """What makes two values the same, where `==` is too strict: `eq=False`, or the hour that repeats."""
        if isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC)
        if fields := parts.fields_of(value):
            return type(value), self._essence(fields)
        if isinstance(value, dict):
            return {key: self._essence(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return self._takes_any_sequence or isinstance(value, list), [self._essence(item) for item in value]
        return value

    def _explain(self, error: ValidationError) -> ValueError:
        first = error.errors()[0]
        path = "".join(f"[{part!r}]" for part in first["loc"][1:])
        where = f" at {path}" if path else ""
        remedy = " Pass its `pk`." if isinstance(first["input"], Model) else ""
        return ValueError(f"{self._what} is wrong{where}: {first['msg']}, got {self._shown(first['input'])}.{remedy}")


def _kinds_in(schema: Any) -> set[object]:
    """The types of a pydantic schema's nodes, and the classes that they name."""
    kinds: set[object] = set()
    pending = [schema]
    for node in pending:
        if isinstance(node, dict):
            named = node.get("type"), node.get("cls")
            kinds.update(each for each in named if isinstance(each, str))
            kinds.update(Sequence for each in named if getattr(each, "__origin__", each) is Sequence)
            kinds.update(SecretStr for each in named if isinstance(each, type) and issubclass(each, secrets.KINDS))
            pending += [each for name, each in node.items() if not (name == "default" and named[0] == "default")]
        elif isinstance(node, list | tuple):
            pending += node
    return kinds
