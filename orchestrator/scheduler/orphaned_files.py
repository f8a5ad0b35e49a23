"""Deletes the files that retention, a rollback, a crash or a newer value has left in PAYLOAD_STORAGE."""

import logging
import time
from collections import deque

from orchestrator.conf import settings
from orchestrator.engine import copies, orphans
from orchestrator.engine.copies import Users
from orchestrator.store import database, files, sealing
from orchestrator.store.files import Writer

logger = logging.getLogger(__name__)

EVERY = 1.0
BATCH = 1000
WORK_FOR = 1.0
GRACE = 5.0
"""Between finding an orphan and deleting it, since a reader may have just loaded its last reference."""
REST_FOR_EACH_FILE, REST_FOR_EACH_LISTING = 0.01, 0.25
"""Storages charge for listings, so a large one is gone through less often."""
KEPT = (
    "Another copy of the database has used %s in PAYLOAD_STORAGE, so files that it may refer to are kept. "
    "Once it is gone or has a storage of its own, run `orchestrator adopt-files`."
)


class OrphanedFiles:
    """Goes round the storage, with one listing, one batch of files or a second's deletions in each sweep."""

    def __init__(self) -> None:
        self._own = Writer("", "")
        self._users: dict[str, Users] = {}
        self._copies_met_at: dict[str, int] = {}
        """By incarnation, the next transaction when its mark was first seen. It was copied before that one."""
        self._unlisted: list[str] = []
        self._unchecked: list[str] = []
        self._found: deque[tuple[float, list[str]]] = deque()
        self._beat_at = self._round_at = 0.0
        self._has_warned_of: set[str] = set()

    def sweep(self) -> bool:
        if settings().payload_storage is None:
            return False
        now = time.monotonic()
        if now >= self._beat_at:
            self._beat()
        if self._found and now >= self._found[0][0]:
            self._delete(self._found.popleft()[1])
        elif self._unchecked:
            batch, self._unchecked = self._unchecked[:BATCH], self._unchecked[BATCH:]
            if found := orphans.among(batch, self._own):
                self._found.append((time.monotonic() + GRACE, list(found)))
        elif self._unlisted:
            folders, self._unchecked = files.listing(self._unlisted.pop())
            self._unlisted += (each for each in folders if not each.endswith(f"/{files.USERS}"))
            self._round_at += REST_FOR_EACH_FILE * len(self._unchecked) + REST_FOR_EACH_LISTING * bool(self._unchecked)
        elif now >= self._round_at and not self._found:
            self._unlisted, self._round_at = list(self._users), now + GRACE
        else:
            return False
        return True

    def _beat(self) -> None:
        own = files.writer()
        folders = list(self._users) if own == self._own else copies.folders(own)
        copies.leave_marks(own, folders)
        users = {folder: copies.users_of(folder, own) for folder in folders}
        with database.connection().cursor() as cursor:
            cursor.execute("SELECT pg_current_xact_id()::text::bigint")
            (transaction,) = cursor.fetchone()
        met_at = self._copies_met_at if own == self._own else {}
        self._copies_met_at = {id: met_at.get(id, transaction) for each in users.values() for id in each.copies}
        self._own, self._users, self._beat_at = own, users, time.monotonic() + copies.BEAT_EVERY
        for mark in (mark for each in users.values() for mark in each.outdated):
            files.delete(mark.path)

    def _delete(self, paths: list[str]) -> None:
        """A file that cannot be deleted is met again in the next round."""
        if files.writer() != self._own:  # this scheduler may have been led to another copy
            return
        give_up, unused = time.monotonic() + WORK_FOR, list(orphans.among(filter(self._is_ours, paths), self._own))
        try:
            while unused and time.monotonic() < give_up:
                files.delete(unused.pop())
        finally:
            if unused:
                self._found.append((0, unused))

    def _is_ours(self, path: str) -> bool:
        name, users = sealing.FILE_NAME.fullmatch(path), self._users.get(folder := orphans.folder_of(path))
        if not (name and users):
            return False
        if not users.may_refer_to(path):
            return True
        if not users.undecided and folder not in self._has_warned_of:
            self._has_warned_of.add(folder)
            logger.warning(KEPT, folder)
        copied_before = max((self._copies_met_at[id] for id in users.copies), default=0)
        return name["writer"] == self._own.incarnation and int(name["transaction"]) > copied_before
