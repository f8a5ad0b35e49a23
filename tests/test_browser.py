"""An operator's day in Chromium."""

import pytest

from orchestrator.models import Operation
from tests.app import processes, tasks
from tests.support import journal
from tests.support.browser import CHROMIUM, add_user, logged_in, serve_admin
from tests.support.waiting import eventually, reaches

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def site(shared_cluster):
    add_user("operator", "operate")
    add_user("viewer", "view_task")
    return serve_admin(shared_cluster)


def confirm(page, action):
    page.get_by_label("Reason").fill("from the browser")
    page.get_by_role("button", name=f"Yes, {action}").click()


def ends_as(page, state):
    page.locator(f".o-head .o-{state}").wait_for()  # the page refreshes itself


def test_finding_a_blocker_and_removing_it(running, site):
    holder = processes.holder.enqueue("tenant:42", "holder")
    eventually(lambda: holder.waiting_for == "signal" and holder.progress.done == 1)
    blocked = tasks.add.using(exclusive="tenant:42", labels={"tenant": "42"}).enqueue(1)
    with logged_in(site, "operator") as page:
        page.get_by_label("What is waiting").fill("tenant=42")
        page.keyboard.press("Enter")
        cause = page.locator(".o-cause")
        assert "waits for the signal go" in cause.inner_text() and holder.id in cause.inner_html()
        cause.get_by_role("link", name="Signal").click()
        confirm(page, "Signal")
        ends_as(page, "completed")
    assert blocked.result(60) == 2


def test_moving_a_timer(running, site):
    handle = processes.sleeper.enqueue(7 * 86400)
    eventually(lambda: handle.waiting_for == "timer")
    with logged_in(site, "operator") as page:
        page.goto(f"/admin/orchestrator/process/{handle.id}/change/")
        page.get_by_role("link", name="Move", exact=True).click()
        page.get_by_label("After start").fill("1ms")
        page.get_by_role("button", name="Preview").click()
        page.get_by_text("1: fires at once").wait_for()
        confirm(page, "Move timer")
        ends_as(page, "completed")
    assert Operation.objects.get(target_id=handle.id).actor == "operator"


def test_retrying_failed_processes_from_the_list(running, site):
    handles = processes.shipping.enqueue_many([{}] * 2)
    for handle in handles:
        reaches(handle, "failed")
    journal.open_latch("fixed")
    with logged_in(site, "operator") as page:
        page.goto("/admin/orchestrator/process/?state=failed")
        page.locator("#action-toggle").check()
        page.locator("select[name=action]").first.select_option("retry")
        page.locator("button[name=index]").first.click()
        confirm(page, "Retry")
        ends_as(page, "completed")
        page.get_by_text("2 changed").wait_for()
    assert [handle.result(60) for handle in handles] == [None, None]
    assert journal.starts().count("pack") == 2


def test_a_viewer_is_offered_nothing(running, site):
    handle = processes.sleeper.enqueue(7 * 86400)
    eventually(lambda: handle.waiting_for == "timer")
    with logged_in(site, "viewer") as page:
        for path in ("", f"{handle.id}/change/"):
            page.goto(f"/admin/orchestrator/process/{path}")
            assert page.locator(".o-button, select[name=action], .addlink").count() == 0
        assert page.goto(f"/admin/orchestrator/process/{handle.id}/do/cancel/").status == 403
    assert handle.state == "running"
