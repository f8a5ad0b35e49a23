"""Reads a statement for what it may leave behind in its session.

The text only nominates settings, whose values PostgreSQL is asked for later. Whatever is not plainly harmless is a
doubt, and keeps the connection with the body.
"""

import re
from collections.abc import Mapping
from typing import Any

NAME = r"[a-z_][\w$]*(?:\.[a-z_][\w$]*)*"
# Cutting at every semicolon finds each statement's start. A cut inside a literal or a comment only adds a doubt.
START = re.compile(
    rf"""(?:\s|--[^\n\r]*[\n\r]|/\*(?:(?!/\*|\*/).)*\*/|\()*+(?:
        (?:SELECT|INSERT|UPDATE|DELETE|MERGE|WITH|VALUES|TABLE|COPY|SHOW|LOCK|NOTIFY|TRUNCATE|ANALYZE|REFRESH
            |BEGIN|START|COMMIT|END|ROLLBACK|SAVEPOINT|RELEASE|SET\s+(?:TRANSACTION|CONSTRAINTS)(?=\s))\b | $ |
        (?:RE)?SET\s+(?:(?:SESSION|LOCAL)\s+)?(?:
            (?P<phrase>TIME\s+ZONE|ROLE|SCHEMA)\s | (?!ALL\b)(?P<name>{NAME})\s*(?:=|TO\s|$)))""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
SET_CONFIG = re.compile(rf"set_config(?:\s*\(\s*(?:'(?P<name>{NAME})'|(?P<given>%(?:\(\w+\))?s))\s*,)?", re.IGNORECASE)
LASTING = re.compile(r"\bTEMP(ORARY)?[\s/-]|pg_temp|pg_settings|advisory_lock|GET_LOCK|\bU&", re.IGNORECASE)
PHRASES = {"t": "timezone", "r": "role", "s": "search_path"}


def settings_named_in(text: str, parameters: Any) -> set[str] | None:
    """The settings that the statement may have changed, or None if it may have done more."""
    starts = list(map(START.match, text.split(";")))
    if LASTING.search(text) or not all(starts):
        return None
    names = {each["name"] or (each["phrase"] and PHRASES[each["phrase"][0].lower()]) for each in starts if each}
    for found in SET_CONFIG.finditer(text):
        values = list(parameters.values()) if isinstance(parameters, Mapping) else parameters
        if found["name"]:
            names.add(found["name"])
        elif found["given"] and isinstance(values, list | tuple) and all(map(_is_plain, values)):
            names.update(each for each in values if type(each) is str and re.fullmatch(NAME, each, re.IGNORECASE))
        else:
            return None
    return {name.lower() for name in names if name}


def _is_plain(value: object) -> bool:
    """Whether a parameter cannot spell a setting's name in a way that `NAME` would miss."""
    return value is None or type(value) in (bool, int) or (type(value) is str and (value.isascii() or "." not in value))
