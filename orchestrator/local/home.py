"""Where the local stack keeps things, and how other commands find a running `orchestrator dev`."""

import fcntl
import hashlib
import json
import os
import pwd
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from orchestrator.errors import OrchestratorError


class LocalStackError(OrchestratorError):
    pass


def server_account() -> dict[str, Any]:
    """Arguments for `subprocess` that run a program as somebody whom PostgreSQL accepts: anyone but root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def home() -> Path:
    # Root's own home is closed to `nobody`.
    default = Path("/var/lib/orchestrator") if server_account() else user_data_path("orchestrator")
    return Path(os.environ.get("ORCHESTRATOR_HOME") or default).absolute()


def dev_folder() -> Path:
    """One for each folder that `dev` is run from."""
    here = Path.cwd()
    return home() / "dev" / f"{here.name}-{hashlib.sha256(os.fsencode(here)).hexdigest()[:12]}"


def make_passable(folder: Path) -> Path:
    """A folder that others cannot list. For root, `nobody` must be able to pass through it."""
    for each in reversed([folder, *folder.parents]):
        if not each.exists():
            each.mkdir(exist_ok=True)
            each.chmod(0o711 if server_account() else 0o700)
    return folder


def open_private(path: Path, mode: str) -> Any:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


@contextmanager
def announce_dev(environment: Mapping[str, str]) -> Iterator[None]:
    """The file counts for as long as it is locked, so a `dev` that was killed leaves nothing misleading."""
    with open_private(make_passable(dev_folder()) / "running.json", "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalStackError("`orchestrator dev` is already running for this folder.") from None
        file.truncate(0)
        json.dump(environment, file)
        file.flush()
        yield


def running_dev_environment() -> dict[str, str]:
    try:
        with open(dev_folder() / "running.json") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return dict(json.loads(file.read() or "{}"))
    except (FileNotFoundError, PermissionError):
        pass
    return {}
