"""Values in PAYLOAD_STORAGE: on the file system, and on MinIO from conda-forge."""

import json
import os
import secrets
import signal
from contextlib import contextmanager

import boto3
import pytest
from django.db import transaction
from django.test import override_settings

from orchestrator.local.child import Child
from orchestrator.local.programs import fetch as fetch_program
from orchestrator.models import Task
from orchestrator.store import files
from tests.app import private, tasks
from tests.support import journal
from tests.support.commands import fetch, free_port
from tests.support.storages import stored_files
from tests.support.waiting import eventually

LARGE = "é" + "large " * 900_000


class Folder:
    def __init__(self, path):
        self.path = path / "values"
        self.entry = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": str(self.path)}}

    @contextmanager
    def away(self):
        self.path.rename(aside := self.path.with_name("aside")), self.path.touch()
        yield
        self.path.unlink(), aside.rename(self.path)

    def stop(self):
        pass


class Bucket:
    def __init__(self, path):
        self.path, self.address, self.secret = path, f"127.0.0.1:{free_port()}", secrets.token_hex()
        login = {"endpoint_url": f"http://{self.address}", "region_name": "us-east-1"}
        options = {**login, "access_key": "tests", "secret_key": self.secret, "bucket_name": "values"}
        self.entry = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
        self.start()
        client = boto3.client("s3", aws_access_key_id="tests", aws_secret_access_key=self.secret, **login)
        client.create_bucket(Bucket="values")

    def start(self):
        own = {
            "MINIO_ROOT_USER": "tests",
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        program = fetch_program("minio-server", "minio") / "minio"
        command = [
            program,
            "server",
            "--address",
            self.address,
            "--certs-dir",
            self.path / "certs",
            self.path / "minio",
        ]
        self.server = Child("MinIO", command, self.path / "minio.log", signal.SIGKILL, env=os.environ | own)
        self.server.wait_until(lambda: (fetch(f"http://{self.address}/minio/health/cluster") or [0])[0] == 200)

    @contextmanager
    def away(self):
        self.stop()
        yield
        self.start()

    def stop(self):
        self.server.stop()


@pytest.fixture(params=[Folder, Bucket])
def place(request, cluster, configure, tmp_path, monkeypatch, settings):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    place = request.param(tmp_path)
    own = {"PAYLOAD_STORAGE": "values", "ENCRYPTION_KEYS": "k" * 32 if request.param is Bucket else ""}
    monkeypatch.setenv("STORAGES", json.dumps({"values": place.entry}))
    cluster.options.update(own), configure(**own)
    with override_settings(STORAGES={**settings.STORAGES, "values": place.entry}):
        cluster.scheduler(), cluster.worker()
        yield place
    place.stop()


def test_they_go_with_their_work_and_orphans_are_swept(place, cli, elsewhere):
    process = private.spilling.enqueue(LARGE)
    process.signal("go", LARGE)
    assert process.result(90) == [LARGE, LARGE, LARGE, LARGE[:100], LARGE]
    assert max(len(each.arguments + (each.result or "")) for each in Task.objects.all()) < 1000
    assert all((b"large" in files.read(each, 0)) == isinstance(place, Folder) for each in stored_files())
    cli("purge", process.id)
    assert stored_files() == []

    with elsewhere.transaction():
        slow = elsewhere.do(lambda: tasks.echo.enqueue(LARGE))
        uncommitted = stored_files()
        with transaction.atomic():
            tasks.echo.enqueue(LARGE)
            transaction.set_rollback(True)
        assert len(stored_files()) == 2
        eventually(lambda: stored_files() == uncommitted)
    assert slow.result(60) == LARGE


def test_an_outage_loses_no_result_and_keeps_work_waiting(place, cli):
    running = private.spill.using(exclusive="A").enqueue(LARGE, latch="l")
    behind = tasks.echo.using(exclusive="A").enqueue(LARGE)
    journal.seen("l")
    with place.away():
        journal.open_latch("l")
        assert (running.result(60), running.attempts) == (LARGE, 1)
        eventually(lambda: "PAYLOAD_STORAGE" in cli("why", behind.id))
    assert (behind.result(60), behind.attempts) == (LARGE, 1)


def test_the_limits(engine, configure):
    with pytest.raises(ValueError, match=r"2 MB\. Set PAYLOAD_STORAGE"):
        tasks.echo.enqueue(LARGE)
    configure(PAYLOAD_STORAGE="default")
    with pytest.raises(ValueError, match="100 MB"):
        tasks.echo.enqueue([LARGE] * 20)
