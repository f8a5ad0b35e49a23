import pytest

from locking import Alarms, Client, LeaseLock
from tests.support.waiting import eventually


@pytest.fixture
def client(stack):
    with Client.from_url(stack.redis.url, decode_responses=True) as client:
        client.flushall()
        yield client


def test_the_owner_enters_again_and_frees_with_its_last_release(client, elsewhere):
    lock = LeaseLock(client, "lock:", lease=600)
    assert lock.acquire("a") and lock.acquire("a")
    lock.release("a")
    assert not elsewhere.do(lock.acquire, "a", 0.02)
    assert elsewhere.do(lock.acquire, "b")
    lock.release("a")
    assert elsewhere.do(lock.acquire, "a")


def test_a_lease_runs_out_and_its_old_owner_cannot_touch_the_new_one(client):
    brief, other = LeaseLock(client, "lock:", lease=0.05), LeaseLock(client, "lock:", lease=600)
    assert brief.acquire("a")
    assert other.acquire("a", time_to_try=60)
    assert not brief.renew("a")
    brief.release("a")
    assert not brief.acquire("a")


def test_renewal_starts_the_lease_afresh(client):
    lock = LeaseLock(client, "lock:", lease=600)
    lock.acquire("a")
    client.expire("lock:a", 100)
    assert lock.renew("a")
    assert client.ttl("lock:a") > 100


def test_releasing_what_is_not_held_is_an_error(client):
    with pytest.raises(RuntimeError, match="does not hold"):
        LeaseLock(client, "lock:", lease=1).release("a")


def test_an_alarm_is_never_postponed_and_rings_once(client):
    alarms = Alarms(client, "alarms")
    alarms.set({"soon": 0.01, "late": 3600})
    alarms.set({"soon": 3600})
    assert eventually(lambda: alarms.take_due(10)[0]) == ["soon"]
    assert alarms.take_due(10) == ([], False)
