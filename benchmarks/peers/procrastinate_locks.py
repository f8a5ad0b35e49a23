"""Procrastinate with its `lock`, as four processes with LISTEN/NOTIFY. It has no joins."""

import os

import procrastinate

from benchmarks.peers.body import body

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["DATABASE_URL"], min_size=1))


@app.task(name="work")
def work(tag, seconds=0, until=0):
    body(tag, seconds)
    if until and int(tag) + 1 < until:
        work.defer(tag=str(int(tag) + 1), until=until)


def set_up():
    app.open()
    app.schema_manager.apply_schema()
    return [["-c", f"from {__name__} import app; app.run_worker(concurrency=1, listen_notify=True)"]] * 4


def enqueue(tag, resource, seconds):
    work.configure(lock=resource).defer(tag=tag, seconds=seconds)


def block(resource, tags):
    enqueue("holder", resource, 3600)
    work.configure(lock=resource).batch_defer(*({"tag": tag} for tag in tags))


def chain(length):
    work.defer(tag="0", until=length)
