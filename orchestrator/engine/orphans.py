"""The files in PAYLOAD_STORAGE to which no row refers."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import QuerySet

from orchestrator.conf import settings
from orchestrator.engine import copies
from orchestrator.models.base import is_in_a_file
from orchestrator.models.sealed_columns import FILE_COLUMNS
from orchestrator.store import database, files, sealing, storage
from orchestrator.store.files import Writer

logger = logging.getLogger(__name__)

IS_UNUSED = " AND ".join(
    f"NOT EXISTS (SELECT FROM {model._meta.db_table} WHERE {column} = reference AND SUBSTRING({column}, 1, 3) = '~f:')"
    for model, columns in FILE_COLUMNS.items()
    for column in columns
)
# One snapshot shows both that a file's transaction and attempt are over, and that they have left no reference. During a
# restore the rows come before the keys, so the tables may not be whole until then.
ORPHANS = f"""
SELECT path FROM unnest(%s::text[], %s::text[], %s::xid8[], %s::bigint[]) file(path, reference, transaction, fence)
WHERE pg_visible_in_snapshot(transaction, pg_current_snapshot()) IS NOT FALSE AND {IS_UNUSED}
    AND NOT EXISTS (SELECT FROM orchestrator_attempt WHERE id = file.fence AND ended_at IS NULL)
    AND to_regclass('orchestrator_worker_pkey') IS NOT NULL
"""


def among(paths: Iterable[str], own: Writer) -> set[str]:
    """The number of another folder's transaction means nothing here."""
    names = [name for path in paths if (name := sealing.FILE_NAME.fullmatch(path))]
    columns = (
        [name[0] for name in names],
        [sealing.reference_to(name[0]) for name in names],
        [name["transaction"] if folder_of(name[0]) == own.folder else None for name in names],
        [name["fence"] for name in names],
    )
    with database.connection().cursor() as cursor:
        cursor.execute(ORPHANS, columns)
        return {path for (path,) in cursor.fetchall()}


def folder_of(path: str) -> str:
    return path.partition("/")[0]


def delete_rows(rows: QuerySet[Any]) -> set[str]:
    """Returns the files that they referred to."""
    columns = FILE_COLUMNS[rows.model] if settings().payload_storage else ()
    references = (each for name in columns for each in rows.filter(is_in_a_file(name)).values_list(name, flat=True))
    paths = set(filter(None, map(sealing.path_of, references)))
    rows.delete()
    return paths


def delete_unused(paths: Collection[str]) -> None:
    """Ahead of the sweep. A file stays while a process that shared its task has the reference in its history."""
    if not paths or storage.is_hanging():
        return
    try:
        own = files.writer()
        users = {folder: copies.users_of(folder, own) for folder in set(map(folder_of, paths))}
        for path in among((path for path in paths if not users[folder_of(path)].may_refer_to(path)), own):
            files.delete(path)
    except Exception as error:
        logger.warning("The files of deleted work are left for the sweep: %s", error)
