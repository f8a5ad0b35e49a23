import pytest

from orchestrator.models import Task
from tests.app.tasks import echo

pytestmark = pytest.mark.django_db
MARKUP = "<script>alert(1)</script>"


def test_pages_need_a_login(client):
    assert client.get("/admin/orchestrator/task/").url.startswith("/admin/login/")


def test_a_task_shows_its_blocker_and_users_text_stays_text(admin_client):
    first, second = echo.using(exclusive=MARKUP, labels={"a": MARKUP}).enqueue_many([{"value": MARKUP}] * 2)
    page = admin_client.get(f"/admin/orchestrator/task/{second.id}/change/").content.decode()
    assert f'/task/{first.id}/change/">' in page
    assert MARKUP not in page and page.count("&lt;script&gt;") == 4
    found = admin_client.get("/admin/orchestrator/task/", {"q": first.id}).content.decode()
    assert first.id in found and second.id not in found
    assert admin_client.get("/admin/orchestrator/worker/").status_code == 200


def test_not_even_a_superuser_can_edit_or_delete(admin_client):
    handle = echo.enqueue(1)
    for page in ("add/", f"{handle.id}/change/", f"{handle.id}/delete/"):
        assert admin_client.post(f"/admin/orchestrator/task/{page}", {"post": "yes"}).status_code == 403
    assert Task.objects.get().version == 0
