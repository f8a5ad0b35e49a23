"""No cache may keep a reply: not Django's per-site cache, a proxy or a browser."""

import pytest
from django.contrib.admin import AdminSite
from django.core.cache import cache
from django.test import Client
from django.urls import include, path

import orchestrator.admin
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from tests.app import remote

NOBODY = "01900000-0000-7000-8000-000000000000"


class CachingSite(AdminSite):
    def admin_view(self, view, cacheable=True):
        return super().admin_view(view, cacheable)


own_site = CachingSite("ops")
orchestrator.admin.register(own_site)
urlpatterns = [path("ops/", own_site.urls), path("", include("orchestrator.site.urls"))]


@pytest.fixture(autouse=True)
def per_site_cache(settings):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = [
        "django.middleware.cache.UpdateCacheMiddleware",
        *settings.MIDDLEWARE,
        "django.middleware.cache.FetchFromCacheMiddleware",
    ]
    yield
    cache.clear()


def login():
    return {"X-Authorization": api_keys.token_of(api_keys.create("tests", ["read", "work"], ["*"], By())[1])}


def test_a_polled_task_is_handed_out_once_and_never_without_a_key(empty):
    worker, url = Client(headers=login()), "/conductor/api/tasks/poll/batch/far.count"
    remote.count.enqueue()
    assert len(worker.get(url, {"timeout": 30_000}).json()) == 1
    assert Client().get(url, {"timeout": 30_000}).status_code == 401
    assert worker.get(url).json() == []
    remote.count.enqueue()
    assert len(worker.get(url).json()) == 1


def test_every_reply_forbids_storing(engine, admin_client, configure):
    configure(METRICS_TOKEN="t")
    caller, stranger = Client(headers=login()), Client()
    replies = [
        (caller.get("/api/v1/runs"), 200),
        (caller.get("/api/v1/openapi.json"), 200),
        (caller.get(f"/api/v1/runs/{NOBODY}"), 404),
        (caller.get("/api/v1/nothing"), 404),
        (caller.put("/api/v1/runs"), 405),
        (stranger.get("/api/v1/runs"), 401),
        (stranger.get("/conductor/api/token"), 405),
        (stranger.get("/metrics"), 401),
        (stranger.get("/metrics", headers={"Authorization": "Bearer t"}), 200),
    ]
    for root in ("/admin/orchestrator", "/ops/orchestrator"):
        replies += [
            (stranger.get(f"{root}/task/"), 302),
            (admin_client.get(f"{root}/task/"), 200),
            (admin_client.get(f"{root}/task/{NOBODY}/value/result/"), 404),
            (admin_client.get(f"{root}/task/?parent__name=x"), 400),
        ]
    assert [reply.status_code for reply, _ in replies] == [status for _, status in replies]
    assert [reply.wsgi_request.path for reply, _ in replies if "no-store" not in reply.get("Cache-Control", "")] == []
