"""DBOS, with a partitioned queue and short polling. Each step of a chain or fork goes through a queue."""

import os
import threading

from dbos import DBOS, DBOSClient

from benchmarks.peers.body import body

URL = os.environ["DATABASE_URL"].replace("postgres://", "postgresql://")
POLL = 0.01


@DBOS.workflow(name="work")
def work(tag, seconds=0):
    body(tag, seconds)


@DBOS.workflow(name="chain")
def in_turn(length):
    for n in range(length):
        DBOS.retrieve_queue("free").enqueue(work, str(n)).get_result(polling_interval_sec=POLL)


@DBOS.workflow(name="fork")
def at_once(width):
    queue = DBOS.retrieve_queue("free")
    for handle in [queue.enqueue(work, str(n)) for n in range(width)]:
        handle.get_result(polling_interval_sec=POLL)
    queue.enqueue(work, "join")


def serve():
    DBOS(config={"name": "benchmark", "system_database_url": URL, "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue("free", worker_concurrency=4, polling_interval_sec=POLL)
    DBOS.register_queue("locked", worker_concurrency=4, partition_concurrency=1, polling_interval_sec=POLL)
    DBOS.register_queue("workflows", polling_interval_sec=5 * POLL)
    open("ready", "w").close()
    threading.Event().wait()


def set_up():
    return [["-c", f"from {__name__} import serve; serve()"]]


_client = None


def _enqueue(name, queue, *arguments, **options):
    global _client
    while not (_client or os.path.exists("ready")):
        threading.Event().wait(0.1)
    _client = _client or DBOSClient(system_database_url=URL)
    _client.enqueue({"workflow_name": name, "queue_name": queue, **options}, *arguments)


def enqueue(tag, resource, seconds):
    _enqueue(
        "work",
        "locked" if resource else "free",
        tag,
        seconds,
        **({"queue_partition_key": resource} if resource else {}),
    )


def block(resource, tags):
    enqueue("holder", resource, 3600)
    for tag in tags:
        enqueue(tag, resource, 0)


def chain(length):
    _enqueue("chain", "workflows", length)


def fork(width):
    _enqueue("fork", "workflows", width)
