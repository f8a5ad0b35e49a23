"""A later release: a copy of the source whose SQL, Lua and tables differ."""

import shutil
import sys
from pathlib import Path

from django.db import connection

from orchestrator.store import functions
from orchestrator.store.functions import RELEASE
from tests.support.cluster import ROOT
from tests.support.commands import run

MIGRATION = """
from django.db import migrations, models
from orchestrator.models.live_migrations import LiveMigration

class Migration(LiveMigration):
    dependencies = [("orchestrator", "{last}")]
    operations = [migrations.AddField(model, "novelty", models.TextField(null=True)) for model in ("task", "attempt")]
"""
CHANGES = {
    "orchestrator/engine/sql/start.sql": ("task.retries));", "task.retries, 'novel'));"),
    "orchestrator/engine/exchange.py": ("    retries: int\n", "    retries: int\n    novelty: str\n"),
    "locking/gate.py": ('"label": entry.label,', '"label": entry.label, "novelty": 1,'),
    "locking/lua/pick.lua": ("return reply(picks)", "local novelty = picks\nreturn reply(novelty)"),
    "orchestrator/worker/supervise/bookkeeper.py": ("    renewals: int\n", "    renewals: int\n    novelty: int = 0\n"),
}


def later_build(folder, releases_on=1):
    folder = Path(folder) / f"release-{RELEASE + releases_on}"
    for package in ("orchestrator", "locking"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    numbered = {"orchestrator/store/functions.py": (f"RELEASE = {RELEASE}", f"RELEASE = {RELEASE + releases_on}")}
    for path, (old, new) in (CHANGES | numbered).items():
        text = (folder / path).read_text()
        assert old in text, path
        (folder / path).write_text(text.replace(old, new))
    last = max((ROOT / "orchestrator/migrations").glob("0*.py"))
    (folder / "orchestrator/migrations/9000_novelty.py").write_text(MIGRATION.format(last=last.stem))
    return folder


def migrate_with(build, cluster):
    return run(sys.executable, "-m", "orchestrator", "migrate", cwd=build, env=cluster.environment())


def forget_later_builds():
    with connection.cursor() as cursor:
        cursor.execute(functions.INSTALLED)
        drops = [f"DROP FUNCTION {name}" for name, _, release in cursor.fetchall() if release != RELEASE]
        drops += [f"ALTER TABLE orchestrator_{table} DROP COLUMN IF EXISTS novelty" for table in ("task", "attempt")]
        cursor.execute(";".join([*drops, "DELETE FROM django_migrations WHERE name = '9000_novelty'"]))
    functions.install("default")
