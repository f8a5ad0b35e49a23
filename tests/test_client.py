"""The Redis client, above all the calls that do not wait for their answer."""

import os

import psutil
import pytest
from redis import ResponseError
from redis.exceptions import TimeoutError as RedisTimeout

from locking import Client
from locking import client as client_module
from locking.scripts import Script
from tests.support.cluster import frozen
from tests.support.waiting import eventually

SOURCE = "return redis.call('RPUSH', KEYS[1], ARGV[1])"


@pytest.fixture
def client(stack, redis, monkeypatch):
    monkeypatch.setattr(client_module, "TRUSTED_FOR", 600)
    with Client.from_url(stack.redis.url, decode_responses=True) as client:
        yield client


@pytest.fixture
def push(client, redis):
    script = Script(SOURCE, redis.script_load(SOURCE))
    redis.script_flush()
    return lambda value, wait=True, key="list", on=client: on.run(script, 1, key, value, wait=wait)


def test_calls_keep_their_order_and_each_gets_its_own_answer(client, push):
    answers = [push(n, wait=False) for n in range(40)]
    assert {n: answer for n, answer in enumerate(answers) if answer} == {0: 1, 17: 18, 34: 35}
    assert client.lrange("list", 0, -1) == [str(n) for n in range(40)]
    assert push("é\r\n") == 41 and client.lindex("list", -1) == "é\r\n"


def test_a_connection_that_has_been_idle_is_not_trusted_and_is_replaced_if_stale(client, redis, push, monkeypatch):
    push(1)
    monkeypatch.setattr(client_module, "TRUSTED_FOR", 0)
    redis.client_kill_filter(_id=client.client_id())
    assert push(2, wait=False) == 2


def test_a_failure_that_nobody_waited_for_is_not_blamed_on_the_next_call(client, redis, push):
    redis.set("text", "a")
    push(1)
    assert push(1, wait=False, key="text") is None
    assert client.get("text") == "a"
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        push(1, wait=False, key="text")


def test_a_late_answer_goes_to_nobody(stack, push):
    with Client.from_url(stack.redis.url, decode_responses=True, socket_timeout=0.5) as hasty:
        push(1, on=hasty)
        with frozen([psutil.Process(stack.redis.child.process.pid)]), pytest.raises(RedisTimeout):
            push(2, on=hasty)
        assert hasty.echo("mine") == "mine"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_leaves_its_parents_connection_alone(client, redis, push):
    mine = client.client_id()
    push(1), push(2, wait=False)
    if (pid := os.fork()) == 0:
        try:
            client.set("child", client.client_id())
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    assert int(eventually(lambda: redis.get("child"))) != mine
    assert (push(3), client.client_id()) == (3, mine)


@pytest.mark.parametrize("trouble", ["a health check", "a close"])
def test_unread_answers_confuse_nothing_else(stack, client, push, trouble):
    with Client.from_url(stack.redis.url, decode_responses=True, socket_timeout=5, health_check_interval=600) as own:
        assert (push(1, on=own), push(2, wait=False, on=own)) == (1, None)
        if trouble == "a close":
            own.close()
        else:
            own._idle[0].connection.next_health_check = 0
        assert own.echo("mine") == "mine"
