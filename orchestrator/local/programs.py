"""Finds the server programs, or fetches them from conda-forge."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orchestrator.local.home import LocalStackError, home, make_passable, server_account

# Debian and Red Hat keep PostgreSQL's server programs off the PATH.
POSTGRESQL_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin")
FETCH = """
import asyncio, os, sys, rattler
async def fetch(spec, folder, cache):
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, cache_dir=cache, show_progress=False)
asyncio.run(fetch(*sys.argv[1:]))
os._exit(0)
"""


def postgresql(major: int | None = None) -> Path:
    """The folder with `postgres` and `initdb`. Existing data needs the major version that made it."""
    wanted = range(major, major + 1) if major else range(15, 1000)
    candidates = [
        *(each.resolve() for each in _on_path("postgres")),  # a link may have no initdb beside it
        *(
            folder / "postgres"
            for pattern in POSTGRESQL_FOLDERS
            for folder in sorted(Path("/").glob(pattern), reverse=True)
        ),
        *sorted(home().glob("programs/postgresql*/bin/postgres"), reverse=True),
    ]
    usable = _first_usable((each for each in candidates if each.with_name("initdb").exists()), wanted, server_account())
    spec = f"postgresql={major}" if major else "postgresql>=15"
    return (usable or fetch(spec, f"postgresql{major or ''}") / "postgres").parent


def redis() -> Path:
    usable = _first_usable([*_on_path("redis-server"), *_on_path("valkey-server")], range(7, 1000), {})
    return usable or fetch("redis-server>=7", "redis") / "redis-server"


def fetch(spec: str, name: str) -> Path:
    """Install a conda-forge package once, and return its `bin`. The folder cannot be moved afterwards."""
    programs = make_passable(home() / "programs")
    folder, done = programs / name, programs / f"{name}.done"
    with open(programs / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            if find_spec("rattler") is None:
                raise LocalStackError(
                    f"No {spec} is installed. Install it, or add the `local` extra to have it fetched."
                )
            print(f"Fetching {spec} from conda-forge into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            # In a process of its own, for the umask, and because the installer's threads do not survive a fork.
            command = [sys.executable, "-c", FETCH, spec, str(folder), str(programs / "downloads")]
            run = subprocess.run(command, capture_output=True, text=True, umask=0o022, check=False)
            if run.returncode:
                cause = run.stderr.strip().rpartition("\n")[2]
                raise LocalStackError(f"Could not fetch {spec}: {cause}. Check the network, or install it yourself.")
            done.touch()
    return folder / "bin"


def _on_path(name: str) -> list[Path]:
    """Links are kept: Debian's redis-server is one, to a program that acts on the name it was called by."""
    return [Path(found).absolute() for folder in os.get_exec_path() if (found := shutil.which(name, path=folder))]


def _first_usable(programs: Iterable[Path], majors: range, account: dict[str, Any]) -> Path | None:
    for program in programs:
        try:
            version = subprocess.run([program, "--version"], capture_output=True, text=True, cwd="/", **account).stdout
        except OSError:
            continue
        major = re.search(r"\d+", version)
        if major and int(major[0]) in majors:
            return program
    return None
