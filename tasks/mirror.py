"""A mirror. Each folder of the source is a repository.

Syncs of one repository take turns, syncs of different ones run side by side, and the index is
written only when no sync is at work. Every body can safely run again after a crash.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from orchestrator import Permanent, Process, current, process, task
from tasks import files


@dataclass
class Synced:
    files: int
    copied: int
    removed: int


@task(exclusive="repo:{mirror}/{repo}", shared="mirror:{mirror}", labels={"repo": "{repo}"}, retries=2, timeout=600)
def sync(source: Path, mirror: Path, repo: str) -> Synced:
    origin, target = source / repo, mirror / "repos" / repo
    if repo in ("", ".", "..") or "/" in repo or not origin.is_dir():
        raise Permanent(f"{repo!r} is not a folder in {source}.")
    names, checksums, copied = files.files_in(origin), {}, 0
    for done, name in enumerate(names, 1):
        checksums[name] = files.checksum(origin / name)
        if not (target / name).is_file() or files.checksum(target / name) != checksums[name]:
            files.copy(origin / name, target / name)
            copied += 1
        current().progress(done, len(names), name)
    obsolete = set(files.files_in(target)) - checksums.keys()
    for name in obsolete:
        (target / name).unlink()
    files.write_json(mirror / "manifests" / f"{repo}.json", checksums)
    return Synced(len(names), copied, len(obsolete))


@task(exclusive="mirror:{mirror}")
def publish(mirror: Path) -> int:
    """Write the index of every file, and return their number."""
    index = {
        f"{manifest.stem}/{name}": checksum
        for manifest in (mirror / "manifests").glob("*.json")
        for name, checksum in json.loads(manifest.read_text()).items()
    }
    files.write_json(mirror / "index.json", index)
    return len(index)


@task(shared="mirror:{mirror}")
def verify(source: Path, mirror: Path) -> int:
    """Check the index against the mirror's files and the publishers' checksums. Returns how many had one."""
    index = json.loads((mirror / "index.json").read_text())
    published = files.published_checksums(source)
    if index.keys() != set(files.files_in(mirror / "repos")):
        raise Permanent("The index does not list the files that are in the mirror.")
    for done, (name, checksum) in enumerate(index.items(), 1):
        if files.checksum(mirror / "repos" / name) != checksum or published.get(name, checksum) != checksum:
            raise Permanent(f"{name} does not match its checksum.")
        current().progress(done, len(index), name)
    return len(index.keys() & published.keys())


@task
def discover(source: Path, only: list[str] | None = None) -> list[str]:
    folders = (path for path in source.iterdir() if path.is_dir() and path.name != "__pycache__")
    return sorted(path.name for path in folders if only is None or path.name in only)


@dataclass
class Released:
    repos: int
    files: int
    checked_against_publisher: int


@process
async def release(p: Process, source: Path, mirror: Path, only: list[str] | None = None) -> Released:
    repos = await p.run(discover, source, only)
    await p.all(p.run(sync, source, mirror, repo) for repo in repos)
    # Under one hold, so that no sync comes between the index and its check.
    async with p.hold(exclusive=f"mirror:{mirror}"):
        indexed = await p.run(publish, mirror)
        checked = await p.run(verify, source, mirror)
    return Released(len(repos), indexed, checked)
