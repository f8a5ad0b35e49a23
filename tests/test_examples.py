"""The examples in tasks/, tested as their user would."""

import os
from datetime import timedelta

import psycopg
import pytest

from orchestrator import Failed, Permanent, Rejected
from tasks import backup, files, mirror, reminder


@pytest.fixture
def folders(tmp_path):
    source = tmp_path / "source"
    (source / "pkg/sub").mkdir(parents=True)
    (source / "pkg-1.dist-info").mkdir()
    (source / "pkg/a.py").write_text("a")
    (source / "pkg/sub/b, c.py").write_text("b")
    (source / "pkg-1.dist-info/RECORD").write_text(
        f'"pkg/sub/b, c.py",sha256={files.checksum(source / "pkg/sub/b, c.py")},1\n'
    )
    return source, tmp_path / "mirror"


def test_a_sync_copies_only_what_changed_and_removes_what_is_gone(folders):
    assert mirror.sync(*folders, "pkg") == mirror.Synced(files=2, copied=2, removed=0)
    (folders[0] / "pkg/a.py").unlink()
    assert mirror.sync(*folders, "pkg") == mirror.Synced(files=1, copied=0, removed=1)
    assert (mirror.publish(folders[1]), mirror.verify(*folders)) == (1, 1)


@pytest.mark.parametrize("tampered", ["source/pkg/sub/b, c.py", "mirror/repos/pkg/a.py"])
def test_verify_notices_a_file_that_differs_from_its_checksum(folders, tmp_path, tampered):
    mirror.sync(*folders, "pkg")
    (tmp_path / tampered).write_text("changed")
    if tampered.startswith("source"):
        mirror.sync(*folders, "pkg")
    mirror.publish(folders[1])
    with pytest.raises(Permanent, match="does not match"):
        mirror.verify(*folders)


def test_a_repository_must_be_a_folder_of_the_source(folders):
    with pytest.raises(Permanent, match="not a folder"):
        mirror.sync(*folders, "..")


def test_a_release_syncs_every_repository_and_then_publishes(orchestrator_inline, folders):
    handle = mirror.release.enqueue(*folders, only=["pkg"])
    assert handle.result() == mirror.Released(repos=1, files=2, checked_against_publisher=1)
    assert [step.name.split(".")[-1] for step in handle.steps if step.id] == ["discover", "sync", "publish", "verify"]


def test_a_release_publishes_nothing_if_a_sync_fails(orchestrator_inline, folders):
    orchestrator_inline.stub(mirror.sync, lambda source, mirror, repo: 1 / 0)
    handle = mirror.release.enqueue(*folders)
    orchestrator_inline.advance(60)
    assert "ZeroDivisionError" in handle.error and not (folders[1] / "index.json").exists()


def test_a_reminder_comes_after_a_week_with_its_latest_text(orchestrator_inline):
    delivered = []
    orchestrator_inline.stub(reminder.deliver, lambda to, text: delivered.append(text))
    handle = reminder.remind.enqueue("ops", "renew")
    orchestrator_inline.advance(timedelta(days=6))
    assert handle.update("reword", "renew the certificate") == "renew"
    with pytest.raises(Rejected, match="empty"):
        handle.update("reword", " ")
    assert delivered == []
    orchestrator_inline.advance(timedelta(days=1))
    assert (handle.result(), delivered) == (True, ["renew the certificate"])


def test_a_reminder_can_be_called_off(orchestrator_inline):
    handle = reminder.remind.enqueue("ops", "renew")
    handle.signal("call off")
    assert handle.result() is False


@pytest.fixture
def shop(stack, monkeypatch):
    """A real database with an awkward name."""
    monkeypatch.setenv("PATH", f"{stack.postgresql.programs}:{os.environ['PATH']}")
    with psycopg.connect(stack.postgresql.url, autocommit=True) as server:
        server.execute('CREATE DATABASE "shop/a=b"')
        with psycopg.connect(stack.postgresql.url, dbname="shop/a=b", autocommit=True) as shop:
            shop.execute("CREATE TABLE orders AS SELECT generate_series(1, 100) AS id")
            yield shop
        server.execute('DROP DATABASE "shop/a=b"')
        assert not server.execute("SELECT FROM pg_database WHERE datname LIKE 'restore%'").rowcount


def test_a_backup_waits_for_a_schema_change_and_proves_its_dump(orchestrator_inline, shop, tmp_path):
    handle = backup.backup.enqueue(["shop/a=b"], tmp_path)
    with shop.transaction():
        shop.execute("LOCK orders")
        orchestrator_inline.advance(3)
        assert handle.context == {"shop/a=b": "waiting for a schema change"}
    orchestrator_inline.advance(1)
    assert (handle.result(), handle.context) == ({"shop/a=b": 1}, {"shop/a=b": "verified"})
    assert [file.read_bytes()[:5] for file in tmp_path.glob("*/*.dump")] == [b"PGDMP"]


def test_a_backup_whose_dump_is_damaged_cleans_up(orchestrator_inline, shop, tmp_path):
    def damaged(database, file):
        file.parent.mkdir()
        return file.write_text("not a dump")

    orchestrator_inline.stub(backup.dump, damaged)
    with pytest.raises(Failed, match="pg_restore"):
        backup.backup.enqueue(["shop/a=b"], tmp_path).result()
    assert list(tmp_path.iterdir()) == []
