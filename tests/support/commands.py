"""Running the product's commands as a user would."""

import base64
import os
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import psutil

from tests.support.cluster import ROOT

OURS = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "DJANGO_SETTINGS_MODULE", "PYTHONPATH")
ORCHESTRATOR = [sys.executable, "-m", "orchestrator"]


def users_environment(**more):
    return {**{name: value for name, value in os.environ.items() if name not in OURS}, **more}


def run(*command, cwd=ROOT, env=None, check=False):
    done = subprocess.run(command, cwd=cwd, env=env or users_environment(), capture_output=True, text=True, timeout=200)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(url, login=None, data=None):
    """The status and the body, or None while nothing listens."""
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None


def listening_addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return found
