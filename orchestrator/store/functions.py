"""Installs the functions in the `sql` folders, under names that hold their release and a digest of their text.

So no `migrate` changes a function that a running program calls, and two releases can share one database.
"""

import hashlib
import re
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


class TooOld(Unavailable):
    pass


def name_of(function: str) -> str:
    return f"orchestrator_{function}{SUFFIX}"


def install(using: str, **_: Any) -> None:
    """After every `migrate`. Without the tables, all of the functions go."""
    django = connections[using]
    if django.vendor != "postgresql":
        return
    has_tables = "orchestrator_era" in django.introspection.table_names()
    with transaction.atomic(using), django.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('orchestrator functions'))")
        installed = _installed(cursor, refuse_if_too_old=has_tables)
        own = [each for each in installed if each[1] == SUFFIX]
        for signature, suffix, release in installed:
            if not has_tables or release < RELEASE - 1 or (suffix == SUFFIX and len(own) != len(_NAMES)):
                with suppress(ProgrammingError), transaction.atomic(using):  # it may belong to another role
                    cursor.execute(f"DROP FUNCTION {signature}")
        if has_tables and len(own) != len(_NAMES):
            cursor.execute(re.sub(rf"\b({'|'.join(_NAMES)})(?=\()", rf"\1{SUFFIX}", _SOURCE))


def are_installed(using: str) -> bool:
    """Raises TooOld."""
    with connections[using].cursor() as cursor:
        return sum(suffix == SUFFIX for _, suffix, _ in _installed(cursor)) == len(_NAMES)


def _installed(cursor: Any, refuse_if_too_old: bool = True) -> list[tuple[str, str, int]]:
    cursor.execute(INSTALLED)
    rows = list(cursor.fetchall())
    if refuse_if_too_old and (newest := max((release for *_, release in rows), default=0)) > RELEASE + 1:
        raise TooOld(
            f"This program is too old: it has release {RELEASE} of Orchestrator, and the database serves "
            f"{newest - 1} and {newest}. Upgrade it."
        )
    return rows
