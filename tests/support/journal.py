"""What bodies did, as they wrote it down themselves, and latches with which a test holds them still."""

import json
import os
import time
from pathlib import Path

import psutil

from tests.support.waiting import eventually

VARIABLE = "TEST_JOURNAL"


def folder():
    return Path(os.environ[VARIABLE])


def note(tag, event, **details):
    line = json.dumps({"tag": tag, "event": event, "at": time.monotonic(), "pid": os.getpid(), **details})
    with open(folder() / "journal", "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def entries(tag=None, event=None):
    path = folder() / "journal"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [each for each in map(json.loads, lines) if tag in (None, each["tag"]) and event in (None, each["event"])]


def story(*tags):
    return [f"{each['tag']} {each['event']}" for each in entries() if not tags or each["tag"] in tags]


def starts():
    return [each["tag"] for each in entries(event="start")]


def seen(tag, event="start", times=1):
    """Waits for that many entries, and returns the last of them."""
    return eventually(lambda: entries(tag, event)[times - 1 :], f"{tag} {event} x{times}")[0]


def open_latch(*tags):
    for tag in tags:
        (folder() / f"{tag}.latch").touch()


def is_open(tag):
    return (folder() / f"{tag}.latch").exists()


def wait_at_latch(tag):
    while not is_open(tag):
        time.sleep(0.005)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_deployed():
    return VARIABLE in os.environ and (folder() / "version").exists()
