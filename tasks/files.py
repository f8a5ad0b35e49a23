"""Checksums and safe writes for the mirror."""

import base64
import csv
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any


def files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def checksum(path: Path) -> str:
    """SHA-256, spelled as in a Python package's RECORD file."""
    with path.open("rb") as file:
        return base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).rstrip(b"=").decode()


def published_checksums(source: Path) -> dict[str, str]:
    """What the RECORD files in a folder of installed packages say, by path."""
    published = {}
    for record in source.glob("*.dist-info/RECORD"):
        for path, digest, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
            if digest.startswith("sha256="):
                published[path] = digest.removeprefix("sha256=")
    return published


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def write_json(path: Path, value: Any) -> None:
    """Readers see the old file or the new one, even if we crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps(value, indent=1, sort_keys=True))
    draft.replace(path)
