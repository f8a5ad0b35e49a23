"""Finds out whether a pooler, such as PgBouncer in transaction mode, shares sessions among its clients."""

import threading
from contextlib import suppress
from typing import Any

import psycopg
from django.db import connections

PATIENCE = 5
ROUNDS = 10


def shares_sessions(alias: str) -> bool:
    """False too if the server does not answer in time, since checks also run where there is none."""
    parameters = {**connections[alias].get_connection_params(), "connect_timeout": PATIENCE, "autocommit": True}
    answers: list[bool] = []
    probe = threading.Thread(target=lambda: answers.append(_probe(parameters)), daemon=True)
    probe.start()
    probe.join(PATIENCE)
    return any(answers)


def _probe(parameters: dict[str, Any]) -> bool:
    """With sessions of their own, two clients each keep to one server process, and not to the same."""
    with suppress(psycopg.Error), psycopg.connect(**parameters) as one, psycopg.connect(**parameters) as other:
        seen = {
            tuple(each.execute("SELECT pg_backend_pid()").fetchone() for each in (one, other)) for _ in range(ROUNDS)
        }
        return len(seen) > 1 or any(first == second for first, second in seen)
    return False
