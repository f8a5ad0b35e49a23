"""Payload storages on a folder, which can hang or list as Azure's backend does."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.core.files.storage import FileSystemStorage
from django.test import override_settings

from orchestrator.store import files, storage

LARGE = "large " * 100_000


class Unsteady(FileSystemStorage):
    """In every program, a verb hangs for as long as a file beside the folder says so."""

    def _save(self, name, content):
        return self._unless_hung("save") or super()._save(name, content)

    def _open(self, name, mode="rb"):
        return self._unless_hung("open") or super()._open(name, mode)

    def delete(self, name):
        return self._unless_hung("delete") or super().delete(name)

    def listdir(self, path):
        return self._unless_hung("listdir") or super().listdir(path)

    def _unless_hung(self, verb):
        while Path(f"{self.location}.hangs-on-{verb}").exists():
            Path(f"{self.location}.hung-on-{verb}").touch()
            time.sleep(0.05)


class LikeAzure(FileSystemStorage):
    def listdir(self, path):
        found = (each for each in Path(self.path(path)).rglob("*") if each.is_file())
        return [], [f"a/location/{each.relative_to(self.location)}" for each in found]


class Place:
    def __init__(self, cluster, backend):
        self.path = cluster.folder / "values"
        self.entry = {"BACKEND": f"{__name__}.{backend.__name__}", "OPTIONS": {"location": str(self.path)}}

    @contextmanager
    def hanging(self, *verbs):
        """Gives a function that says whether a call has hung."""
        for verb in verbs:
            Path(f"{self.path}.hangs-on-{verb}").touch()
        try:
            yield lambda: any(Path(f"{self.path}.hung-on-{verb}").exists() for verb in verbs)
        finally:
            for each in self.path.parent.glob(f"{self.path.name}.*"):
                each.unlink(missing_ok=True)

    def values(self):
        return {each for each in self.path.rglob("*-*-*-*") if each.is_file()}


@contextmanager
def payload_storage(cluster, backend=Unsteady):
    """For this program, and for the roles that are started from now on."""
    place = Place(cluster, backend)
    cluster.options["PAYLOAD_STORAGE"], cluster.variables["STORAGES"] = "values", json.dumps({"values": place.entry})
    own = {**settings.ORCHESTRATOR, "PAYLOAD_STORAGE": "values"}
    with override_settings(STORAGES={**settings.STORAGES, "values": place.entry}, ORCHESTRATOR=own):
        try:
            yield place
        finally:
            files._failed_at, files._has_marked_as, storage._patience = None, None, storage.PATIENCE


def stored_files():
    shards = (each for each in files.listing(files.writer().folder)[0] if not each.endswith(files.USERS))
    return [path for shard in shards for path in files.listing(shard)[1]]
