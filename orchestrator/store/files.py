"""The files in PAYLOAD_STORAGE.

    FOLDER/SHARD/TRANSACTION-SIZE-KEY-RANDOM    a value, named after the transaction that stores its reference
    FOLDER/users/INCARNATION-ADDRESS-BEAT       a mark: that incarnation of a database may refer to FOLDER's values

An attempt saves its result ahead of that transaction, and puts .FENCE after the number of an earlier one.

An incarnation lasts from one start, failover or restore of a database to the next, so no two copies share one. RANDOM
begins with that of the value's writer. Release 2 wrote its values directly in FOLDER, and no marks.
"""

import hashlib
import logging
import os
import posixpath
import re
import secrets
import time
from contextlib import suppress
from typing import NamedTuple

from django.core.files.base import ContentFile
from django.core.files.storage import Storage

from orchestrator.conf import settings
from orchestrator.errors import Unreadable
from orchestrator.store import database, storage
from orchestrator.store.functions import name_of

logger = logging.getLogger(__name__)

SHARDS = 64
"""A storage can only list a whole folder, so the sweep takes one of these at a time."""
USERS = "users"
MARK_NAME = re.compile(rf".*/{USERS}/([0-9a-f]{{8}})-([0-9a-f]{{8}})-([0-9]+).*")
REST_AFTER_AN_ERROR = 10.0
LONGEST_SAVE, LONGEST_LISTING = 8.0, 60.0
SLOWEST_TRANSFER = 2_000_000
"""In bytes a second."""
WRITER = f"""
SELECT folder, left(md5(folder || ' ' || {name_of("server")}()), 8) FROM (
    SELECT 'orchestrator-' || (SELECT system_identifier FROM pg_control_system()) || '-'
        || (SELECT oid FROM pg_database WHERE datname = current_database()) AS folder) own
"""
BEGIN_UPLOAD = f"""
SELECT *, pg_current_xact_id()::text, CASE WHEN current_setting('idle_in_transaction_session_timeout') <> '0'
    THEN set_config('idle_in_transaction_session_timeout', '10min', true) END
FROM ({WRITER}) writer
"""

_failed_at: float | None = None
_has_marked_as: object = None


class Writer(NamedTuple):
    """This database, as the storage knows it."""

    folder: str
    incarnation: str


class Mark(NamedTuple):
    path: str
    incarnation: str
    address: str
    beat: int


def writer() -> Writer:
    with database.connection().cursor() as cursor:
        cursor.execute(WRITER)
        return Writer(*cursor.fetchone())


def address() -> str:
    """A digest of where this program finds its database."""
    place = [str(database.connection().settings_dict[name]) for name in ("HOST", "PORT", "NAME")]
    return hashlib.blake2b(ascii(place).encode(), digest_size=4).hexdigest()


def save(content: bytes, label: str, fence: int | None) -> str | None:
    """In the transaction or the attempt that will refer to it. Gives None if the storage is away."""
    global _failed_at, _has_marked_as
    if _failed_at and time.monotonic() < _failed_at + REST_AFTER_AN_ERROR:
        return None
    with database.connection().cursor() as cursor:
        cursor.execute(BEGIN_UPLOAD)
        folder, incarnation, transaction, _ = cursor.fetchone()
    spared_by = f"{transaction}.{fence}" if fence else transaction
    name = f"{folder}/{secrets.randbelow(SHARDS)}/{spared_by}-{label}-{incarnation}{secrets.token_hex(8)}"
    mark, marking_as = _mark_name(folder, incarnation, 0), (incarnation, settings())

    def upload(backend: Storage) -> str:
        if _has_marked_as != marking_as and not backend.exists(mark):
            _save_durably(backend, mark, b"\n")
        return _save_durably(backend, name, content)

    try:
        path = storage.call(upload, extra=len(content) / SLOWEST_TRANSFER, at_most=LONGEST_SAVE)
    except Exception as error:  # each storage has errors of its own
        if not _failed_at:
            logger.warning("PAYLOAD_STORAGE is away (%s). Large values go to PostgreSQL until it is back.", error)
        _failed_at = time.monotonic()
        return None
    _failed_at, _has_marked_as = None, marking_as
    return path


def read(path: str, size: int) -> bytes:
    def download(backend: Storage) -> bytes:
        with backend.open(path) as file:
            return bytes(file.read())

    try:
        return storage.call(download, extra=size / SLOWEST_TRANSFER)
    except Exception as error:
        raise Unreadable(f"A large value cannot be read from PAYLOAD_STORAGE: {error}") from None


def delete(path: str) -> None:
    storage.call(lambda backend: backend.delete(path))


def listing(folder: str, extra: float = LONGEST_LISTING) -> tuple[list[str], list[str]]:
    """The paths of the folders and of the files that are directly in it."""
    try:
        folders, names = storage.call(lambda backend: backend.listdir(folder), extra=extra)
    except FileNotFoundError:
        return [], []
    # Azure's backend names no folder. It gives every file at any depth, by its whole name, with its location in front.
    inner = [(name.partition(f"{folder}/")[2] or name).split("/") for name in names]
    folders = sorted({*folders, *(parts[0] for parts in inner if len(parts) > 1)})
    return [f"{folder}/{name}" for name in folders], [f"{folder}/{parts[0]}" for parts in inner if len(parts) == 1]


def marks_in(folder: str) -> list[Mark]:
    names = map(MARK_NAME.fullmatch, listing(f"{folder}/{USERS}", extra=0)[1])
    return [Mark(name[0], name[1], name[2], int(name[3])) for name in names if name]


def leave_mark(folder: str, incarnation: str, beat: int) -> None:
    name = _mark_name(folder, incarnation, beat)
    storage.call(lambda backend: _save_durably(backend, name, b"\n"))


def _mark_name(folder: str, incarnation: str, beat: int) -> str:
    return f"{folder}/{USERS}/{incarnation}-{address()}-{beat}"


def _save_durably(backend: Storage, name: str, content: bytes) -> str:
    """The file must be as safe from a power cut as the commit that refers to it."""
    path = backend.save(name, ContentFile(content))
    with suppress(NotImplementedError, FileNotFoundError):
        for each in (path, shard := posixpath.dirname(path), posixpath.dirname(shard)):
            descriptor = os.open(backend.path(each), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return path
