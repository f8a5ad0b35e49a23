"""The API's list of a process's steps is bounded, and never cut short in silence."""

import pytest
from django.test import Client

from orchestrator.http import schemas
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from tests.support.scripted import do, start


@pytest.fixture
def process(engine):
    async def waves(p):
        await p.all(p.run(do, tag) for tag in "abc")
        await p.all([p.run(do, "d"), p.signal("go"), p.sleep("nap", 600), p.run(do, "e")])

    handle = start(waves)
    engine.drain()
    return handle


def steps_of(process, names="*", **query):
    secret = api_keys.create("tests", ["read"], [names], By())[1]
    return Client().get(f"/api/v1/runs/{process.id}/steps", query, headers={"Authorization": f"Bearer {secret}"})


def pages_of(process, limit, names="*"):
    pages = [steps_of(process, names, limit=limit).json()]
    while pages[-1]["next"]:
        pages.append(steps_of(process, names, limit=limit, after=pages[-1]["next"]).json())
    return [page["items"] for page in pages]


@pytest.mark.parametrize(("limit", "sizes"), [(2, [2, 2, 2, 1]), (7, [7])])
def test_the_pages_add_up_to_the_whole(process, limit, sizes):
    pages = pages_of(process, limit)
    assert [len(page) for page in pages] == sizes
    assert [(step["name"], step["state"], step["id"]) for page in pages for step in page] == [
        step[:3] for step in process.steps
    ]


def test_steps_outside_a_keys_names_take_no_room_in_a_page(process):
    assert [[step["name"] for step in page] for page in pages_of(process, 1, process.name)] == [["go"], ["nap"]]


def test_a_caller_that_does_not_page_gets_all_or_an_error(process, monkeypatch):
    monkeypatch.setattr(schemas, "MOST_STEPS_UNPAGED", 7)
    assert len(steps_of(process).json()["items"]) == 7
    monkeypatch.setattr(schemas, "MOST_STEPS_UNPAGED", 6)
    assert "Send `limit`" in steps_of(process).json()["message"]


@pytest.mark.parametrize("query", [{"after": "1.2"}, {"limit": 0}, {"limit": 1001}])
def test_a_bad_page_is_refused(process, query):
    assert steps_of(process, **query).status_code == 422
