"""Finds the other copies of this database that use the same PAYLOAD_STORAGE, whose files must be left alone.

From inside, a snapshot's copy looks just like a restart. So every incarnation leaves marks in the storage
(`store/files.py`). An earlier one is this database's own past only if it had the same address, and its marks have
stopped at a beat that this database remembers. Any other is a copy, until an operator says that it is gone.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from django.db.models import F

from orchestrator.models import Incarnation
from orchestrator.models.base import Now
from orchestrator.models.incarnation import RELEASE_2
from orchestrator.models.sealed_columns import FILE_COLUMNS
from orchestrator.store import database, files
from orchestrator.store.files import Mark, Writer

BEAT_EVERY = 5.0
TIME_TO_SHOW_LIFE = timedelta(seconds=3 * BEAT_EVERY)
FOLDERS_IN_USE = " UNION ".join(
    f"SELECT split_part(split_part({column}, ':', 4), '/', 1) FROM {model._meta.db_table}"
    f" WHERE SUBSTRING({column}, 1, 3) = '~f:'"
    for model, columns in FILE_COLUMNS.items()
    for column in columns
)


class Users(NamedTuple):
    """The incarnations, besides the present one, that may refer to a folder's files."""

    copies: set[str]
    undecided: set[str]
    """They look like this database's past, but have not had time to show that they live on."""
    owns_release_2: bool
    outdated: list[Mark]

    def may_refer_to(self, path: str) -> bool:
        is_of_release_2 = path.count("/") == 1
        return bool(self.copies or self.undecided) or (is_of_release_2 and not self.owns_release_2)


def folders(own: Writer) -> set[str]:
    """A dump that was restored elsewhere has a new folder, and still refers to the old one."""
    with database.connection().cursor() as cursor:
        cursor.execute(FOLDERS_IN_USE)
        in_use = {folder for (folder,) in cursor.fetchall()}
    return {own.folder, *in_use, *filter(None, Incarnation.objects.values_list("folder", flat=True))}


def leave_marks(own: Writer, in_folders: Iterable[str]) -> None:
    with database.own_transaction():
        Incarnation.objects.bulk_create([Incarnation(own.incarnation, own.folder)], ignore_conflicts=True)
        (row := Incarnation.objects.filter(id=own.incarnation)).update(beat=F("beat") + 1)
        beat = row.get().beat
    for folder in in_folders:
        files.leave_mark(folder, own.incarnation, beat)


def users_of(folder: str, own: Writer) -> Users:
    by_incarnation = defaultdict(list)
    for mark in files.marks_in(folder):
        by_incarnation[mark.incarnation].append(mark)
    own_marks = sorted(by_incarnation.pop(own.incarnation, []), key=lambda mark: mark.beat)
    remembered = dict(Incarnation.objects.filter(id__in=[RELEASE_2, *by_incarnation]).values_list("id", "beat"))
    past = {
        id
        for id, marks in by_incarnation.items()
        if files.address() in {mark.address for mark in marks}
        and max(mark.beat for mark in marks) <= remembered.get(id, 0)
    }
    has_waited = Incarnation.objects.filter(id=own.incarnation, seen_at__lt=Now() - TIME_TO_SHOW_LIFE)
    is_decided = bool(past and own_marks) and has_waited.exists()
    outdated = own_marks[:-1] + [mark for id in past if is_decided for mark in by_incarnation[id]]
    return Users(by_incarnation.keys() - past, set() if is_decided else past, RELEASE_2 in remembered, outdated)


def adopt() -> int:
    """Take an operator's word that no other copy uses the storage. Returns how many had left marks."""
    own, others = files.writer(), set()
    leave_marks(own, in_folders := folders(own))
    for mark in (mark for folder in in_folders for mark in files.marks_in(folder)):
        if mark.incarnation != own.incarnation:
            others.add(mark.incarnation)
            files.delete(mark.path)
    Incarnation.objects.bulk_create([Incarnation(RELEASE_2)], ignore_conflicts=True)
    return len(others)
