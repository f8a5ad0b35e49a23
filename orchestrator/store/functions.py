"""Installs the functions in the `sql` folders, under names that hold their release and a digest of their text.

So no `migrate` changes a function that a running program calls, and two releases can share one database.
"""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import ProgrammingError, connections, transaction

from orchestrator.errors import Unavailable

RELEASE = 3
"""Rises with each release. A database serves the newest that has migrated it, and the one before."""

_SOURCE = "\n".join(each.read_text("utf-8") for each in sorted(Path(__file__).parents[1].rglob("sql/*.sql")))
_NAMES = re.findall(r"CREATE FUNCTION (\w+)", _SOURCE)
SUFFIX = f"_{RELEASE}_{hashlib.sha256(_SOURCE.encode()).hexdigest()[:8]}"
INSTALLED = r"""
SELECT oid::regprocedure::text, name[1], name[2]::integer
FROM pg_proc, regexp_match(proname, '^orchestrator_\w+(_(\d+)_[0-9a-f]{8})$') name
WHERE proname LIKE 'orchestrator%' AND name IS NOT NULL AND pg_function_is_visible(oid)
"""
WITHOUT_TABLES = (
    "AND NOT EXISTS (SELECT FROM pg_class WHERE relname = 'orchestrator_era' AND relnamespace = pronamespace)"
)
SCHEMA_OF_TABLES = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('orchestrator_era')"
FIRST_MIGRATION = "orchestrator", "0001_initial"


class TooOld(Unavailable):
    pass


def name_of(function: str) -> str:
    return f"orchestrator_{function}{SUFFIX}"


def install(using: str, plan: Iterable[tuple[Any, bool]] | None = None, **_: Any) -> None:
    """After every `migrate`, including those for a schema or an alias that does not have our tables."""
    django = connections[using]
    if django.vendor != "postgresql":
        return
    with transaction.atomic(using), django.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('orchestrator functions'))")
        cursor.execute(SCHEMA_OF_TABLES)
        if schema := cursor.fetchone():
            _bring_up_to_date(cursor, schema[0])
        elif any(is_backwards and (each.app_label, each.name) == FIRST_MIGRATION for each, is_backwards in plan or ()):
            cursor.execute(INSTALLED + WITHOUT_TABLES)
            _drop(cursor, [signature for signature, *_ in cursor.fetchall()])


def are_installed(using: str) -> bool:
    """Raises TooOld."""
    with connections[using].cursor() as cursor:
        return sum(suffix == SUFFIX for _, suffix, _ in _installed(cursor)) == len(_NAMES)


def _bring_up_to_date(cursor: Any, schema: str) -> None:
    installed = _installed(cursor)
    own = [signature for signature, suffix, _ in installed if suffix == SUFFIX]
    _drop(cursor, [signature for signature, _, release in installed if release < RELEASE - 1])
    if len(own) != len(_NAMES):
        _drop(cursor, own)
        source = re.sub(rf"\b({'|'.join(_NAMES)})(?=\()", rf"\1{SUFFIX}", _SOURCE)
        # Beside the tables, since the first schema in the search path may be one tenant's.
        cursor.execute(source.replace("CREATE FUNCTION ", f"CREATE FUNCTION {schema}."))


def _drop(cursor: Any, signatures: list[str]) -> None:
    for signature in signatures:
        with suppress(ProgrammingError), transaction.atomic(cursor.db.alias):  # it may belong to another role
            cursor.execute(f"DROP FUNCTION {signature}")


def _installed(cursor: Any) -> list[tuple[str, str, int]]:
    cursor.execute(INSTALLED)
    rows = list(cursor.fetchall())
    if (newest := max((release for *_, release in rows), default=0)) > RELEASE + 1:
        raise TooOld(
            f"This program is too old: it has release {RELEASE} of Orchestrator, and the database serves "
            f"{newest - 1} and {newest}. Upgrade it."
        )
    return rows
