import pytest

from orchestrator import Permanent
from tasks import files, mirror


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
