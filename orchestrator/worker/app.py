"""The orchestrator's own Celery app. It shares nothing with a host project's."""

import logging
from urllib.parse import parse_qs, urlencode, urlsplit

from celery import Celery, signals

from orchestrator.conf import settings
from orchestrator.redis_link import link

SOCKET_TIMEOUT = 3.0


def make_app() -> Celery:
    # Without the Django fixup, which would close the database connection around every turn.
    app = Celery("orchestrator", set_as_current=False, fixups=[], loader="celery.loaders.app:AppLoader")
    url = broker_url(settings().redis_url)
    app.conf.update(
        # These two, unlike broker_url, do not give way to a host's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "global_keyprefix": link().prefix,
            # A doorbell is worth nothing once taken, and a worker that holds one unacked dies with Redis.
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": SOCKET_TIMEOUT,
            "socket_keepalive": not url.startswith("redis+socket"),
            "max_retries": 0,
        },
        task_ignore_result=True,
        task_default_queue=bell_queue("default"),
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_lost_wait=0.05,
        worker_proc_alive_timeout=60,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_redirect_stdouts=False,
    )
    signals.setup_logging.connect(_leave_logging_alone)
    for about_doorbells in ("celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(about_doorbells).setLevel(logging.WARNING)
    return app


def bell_queue(queue: str) -> str:
    """The Celery queue that carries a queue's doorbells."""
    return link().bells.removeprefix(link().prefix) + queue


def broker_url(redis_url: str) -> str:
    """redis-py's URL as kombu spells it."""
    parts = urlsplit(redis_url)
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    database = query.pop("db", None)
    if parts.scheme == "unix":
        return f"redis+socket://{parts.netloc}{parts.path}?{urlencode({**query, 'virtual_host': database or 0})}"
    if parts.scheme == "rediss":
        query.setdefault("ssl_cert_reqs", "required")  # kombu would otherwise trust any certificate
    return parts._replace(path=f"/{database}" if database else parts.path, query=urlencode(query)).geturl()


def _leave_logging_alone(**_: object) -> None:
    """Having a receiver is what keeps Celery from replacing the project's logging."""
