"""Celery that stores nothing and locks nothing: the ceiling."""

import os

from celery import Celery

from benchmarks.peers.body import body

app = Celery(broker=os.environ["BROKER_URL"])
app.conf.task_ignore_result = True
work = app.task(name="work")(body)


def set_up():
    return [["-m", "celery", "-A", __name__, "worker", "-c", "4", "--without-gossip", "--without-mingle"]]


def enqueue(tag, resource, seconds):
    work.delay(tag, seconds)


def enqueue_many(tags, resource):
    with app.producer_or_acquire() as producer:
        for tag in tags:
            work.apply_async([tag], producer=producer)
