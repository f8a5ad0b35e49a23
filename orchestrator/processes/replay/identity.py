"""What makes a step the same step in a later replay, perhaps under other code.

A key leaves out the fields that are at their default or that a factory may have made, so that a deploy can add one.
The values that a factory may have made are kept beside the key, since the code may have set them by hand.
"""

import dataclasses
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from orchestrator.definitions import parts
from orchestrator.definitions.definition import Call

Field = tuple[type, str]
MOST_TO_COMBINE = 5
DIGESTS_FOR_A_FIELD = 16
"""A field that occurs more often in one call shares these, which bounds what is stored."""
IN_SET = "{}"
_quoted = lru_cache(1000)(json.dumps)


class Identity(NamedTuple):
    keys: Sequence[str]
    """The step's key, then those that it may have had: under its task's former names, or in the first release."""
    with_defaults: str = ""
    """The arguments' digest with their defaults counted, and only the varying fields left out."""
    varying: Mapping[str, str] = {}
    """The digests of the fields that were left out because their factory varies, by their place in the arguments."""
    unlike_factory: Collection[str] = ()
    """Those of the places whose value is not what the factory gives just now, as today's date would be."""
    leaves_out: bool = False

    def stored(self) -> str | None:
        return json.dumps([self.with_defaults, self.varying], separators=(",", ":")) if self.leaves_out else None


def of_call(call: Call, given: object, *, with_former: bool) -> Identity:
    """`given` are the arguments as the code passed them."""
    if call.options.step:
        return Identity([f"step {call.options.step}"])
    spelling = plain = _Spelling(())
    digests = [plain.digest(call.passed)]
    by_hand, by_factory = _origins(given) if plain.varying else (set(), set())
    if chosen := plain.varying & by_hand - by_factory:
        spelling = _Spelling(chosen)
        digests = [spelling.digest(call.passed)]
    with_defaults = _Spelling(chosen, defaults=True).digest(call.passed) if spelling.has_defaults else digests[0]
    if with_former and plain.made:
        digests += (_Spelling(kept).digest(call.passed) for kept in _earlier_sets_of(list(plain.made)))
    keys = [f"run {name} {each}" for each in dict.fromkeys(digests) for name in call.definition.names]
    if not (spelling.has_defaults or spelling.left_out):
        return Identity(keys, with_defaults)

    known_as_made = by_factory - by_hand
    groups = _grouped([each for each in spelling.left_out if each.field not in known_as_made])
    varying = {place: _hashed(json.dumps([each.text for each in group])) for place, group in groups.items()}
    unlike_factory = [place for place, group in groups.items() if not any(each.is_like_factory for each in group)]
    return Identity(keys, with_defaults, varying, unlike_factory, leaves_out=bool(spelling.has_defaults or varying))


def digest(value: Any) -> str:
    return _Spelling(()).digest(value)


def _hashed(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _origins(value: Any) -> tuple[set[Field], set[Field]]:
    """The fields that are set by hand somewhere, and those that are unset somewhere. Only a pydantic model knows."""
    by_hand, unset = set[Field](), set[Field]()

    def look(_: str, part: Any) -> Any:
        if isinstance(part, BaseModel):
            for name in type(part).model_fields:
                (by_hand if name in part.model_fields_set else unset).add((type(part), name))
        return parts.changed(part, look)

    look("", value)
    return by_hand, unset


def _earlier_sets_of(fields: list[Field]) -> Iterator[Collection[Field]]:
    """The first release counted every field that a factory had made, and some of them may have been added since."""
    for count in range(len(fields), 0, -1):
        if len(fields) <= MOST_TO_COMBINE or count == len(fields) - 1:
            yield from combinations(fields, count)
        else:
            yield fields[:count]


class _LeftOut(NamedTuple):
    path: str
    field: Field
    text: str
    is_like_factory: bool


def _grouped(values: list[_LeftOut]) -> dict[str, list[_LeftOut]]:
    by_path = defaultdict[str, list[_LeftOut]](list)
    for each in values:
        by_path[each.path].append(each)
    groups = {}
    for path, alike in by_path.items():
        if IN_SET in path:  # whose order differs from one program to the next
            groups[path] = sorted(alike, key=lambda each: each.text)
        else:
            for number in range(min(len(alike), DIGESTS_FOR_A_FIELD)):
                groups[f"{path} {number}"] = alike[number::DIGESTS_FOR_A_FIELD]
    return groups


class _Spelling:
    """Keys and sets are sorted. Without `defaults`, a field at its default is left out."""

    def __init__(self, kept: Collection[Field], *, defaults: bool = False) -> None:
        self.made: dict[Field, None] = {}
        """The fields whose value their `default_factory` may have made. They are left out too, unless `kept`."""
        self.varying: set[Field] = set()
        self.left_out: list[_LeftOut] = []
        """The values of the varying fields that are not `kept`."""
        self.has_defaults = False
        self._kept = kept
        self._counts_defaults = defaults

    def digest(self, value: Any) -> str:
        return _hashed(self._text(value))

    def _text(self, value: Any, path: str = "") -> str:
        return json.dumps(self._canonical(value, path))

    def _canonical(self, value: Any, path: str) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return [self._canonical(item, path) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(self._text(item, path + IN_SET) for item in value)
        if isinstance(value, dict):
            by_key = {
                _quoted(key) if type(key) is str else self._text(key, path + IN_SET): item
                for key, item in value.items()
            }
            return {key: self._canonical(by_key[key], path) for key in sorted(by_key)}
        if isinstance(value, BaseModel):
            items, fields = dict(value), dict[str, Any](type(value).model_fields)
        elif dataclasses.is_dataclass(value):
            fields = {each.name: each for each in dataclasses.fields(value)}
            items = {name: getattr(value, name) for name in fields}
        else:
            return to_jsonable_python(value, bytes_mode="base64", fallback=str)
        counted = {
            _quoted(name): name
            for name in items
            if name not in fields or self._counts(type(value), name, fields[name], items, f"{path}.{name}")
        }
        return {key: self._canonical(items[name], f"{path}.{name}") for key, name in sorted(counted.items())}

    def _counts(self, owner: type, name: str, field: Any, items: dict[str, Any], path: str) -> bool:
        if items[name] == field.default:
            self.has_defaults = True
            return self._counts_defaults
        declared = field.default if isinstance(field.default, FieldInfo) else field  # in a pydantic dataclass
        factory: Any = declared.default_factory
        if factory in (None, dataclasses.MISSING):
            return True
        arguments = [items] if getattr(declared, "default_factory_takes_validated_data", False) else []
        try:
            made = factory(*arguments)
            # What a factory such as uuid4 or now makes would differ in the next replay.
            varies = isinstance(made, date) or made != factory(*arguments)
        except Exception:
            return True
        if not varies and made != items[name]:
            return True
        self.made[owner, name] = None
        self.varying.update([(owner, name)] * varies)
        if (owner, name) in self._kept:
            return True
        text = self._text(items[name], path)  # which also notes the fields inside it
        if varies:
            self.left_out.append(_LeftOut(path, (owner, name), text, text == _Spelling(self._kept)._text(made)))
            return False
        self.has_defaults = True
        return self._counts_defaults
