"""Backs up databases of the project's PostgreSQL server, and proves each dump by restoring it.

It needs `pg_dump` and `pg_restore` on the PATH, and a role that may create databases.
"""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import psycopg
from django.conf import settings
from psycopg import sql
from psycopg.conninfo import make_conninfo

from orchestrator import Cancellation, Failed, Permanent, PollAgain, Process, current, process, task

TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
EXCLUSIVE_LOCKS = """
SELECT FROM pg_locks
WHERE mode = 'AccessExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@process
async def backup(p: Process, databases: list[str], folder: Path) -> dict[str, int]:
    """The number of tables in each database. A backup that fails leaves no files."""
    target = folder / p.id

    async def back_up(number: int, database: str) -> int:
        file, scratch = target / f"{quote(database, safe='')}.dump", f"restore_{p.id.replace('-', '')}_{number}"
        async with p.hold(exclusive=f"database:{database}"):
            await p.run(wait_for_migrations, database)
            tables = await p.run(dump, database, file)
        try:
            await p.run(restore, database, file, scratch, tables)
        finally:
            await p.run(drop, scratch)
        return tables

    try:
        counts = await p.all(back_up(number, database) for number, database in enumerate(databases))
    except (Failed, Cancellation):
        await p.run(discard, target)
        raise
    return dict(zip(databases, counts, strict=True))


@task(total_timeout=3600)
def wait_for_migrations(database: str) -> None:
    """pg_dump would wait behind a schema change too, but would keep a worker while it did."""
    with _connect(database) as connection:
        if connection.execute(EXCLUSIVE_LOCKS).rowcount:
            _report(database, "waiting for a schema change")
            raise PollAgain(1)


@task(retries=2, timeout=4 * 3600)
def dump(database: str, file: Path) -> int:
    _report(database, "dumping")
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    _run("pg_dump", database, "--format=custom", f"--file={file}")
    return _count_tables(database)


@task(timeout=4 * 3600)
def restore(database: str, file: Path, scratch: str, tables: int) -> None:
    _report(database, "checking")
    drop(scratch)  # an attempt that crashed may have left it
    with _connect("postgres") as connection:
        connection.execute(sql.SQL("CREATE DATABASE {} TEMPLATE template0").format(sql.Identifier(scratch)))
    _run("pg_restore", scratch, "--exit-on-error", "--no-owner", "--", str(file))
    if (restored := _count_tables(scratch)) != tables:
        raise Permanent(f"{database} has {tables} tables, but its dump restores {restored}.")
    _report(database, "verified")


@task(retries=5)
def drop(scratch: str) -> None:
    with _connect("postgres") as connection:
        connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(scratch)))


@task
def discard(target: Path) -> None:
    if target.exists():
        shutil.rmtree(target)


def _report(database: str, status: str) -> None:
    if (context := current().process_context) is not None:
        context.apply(lambda values: values.update({database: status}))


def _address(database: str) -> str:
    server = settings.DATABASES["default"]
    parts = {name.lower(): str(server[name]) for name in ("HOST", "PORT", "USER") if server.get(name)}
    return make_conninfo(dbname=database, **parts)


def _connect(database: str) -> psycopg.Connection:
    return psycopg.connect(_address(database), password=str(settings.DATABASES["default"]["PASSWORD"]), autocommit=True)


def _count_tables(database: str) -> int:
    with _connect(database) as connection:
        return int(connection.execute(TABLES).fetchall()[0][0])


def _run(program: str, database: str, *arguments: str) -> None:
    # In the environment, since every user of the machine can read a command line.
    environment = {**os.environ, "PGPASSWORD": str(settings.DATABASES["default"]["PASSWORD"])}
    command = [program, f"--dbname={_address(database)}", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
