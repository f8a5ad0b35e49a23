"""The orchestrator's own Celery app. It shares nothing with a host project's."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import quote

from celery import Celery
from celery.events.dispatcher import EventDispatcher

from orchestrator import redis_address
from orchestrator.conf import settings
from orchestrator.store.redis_link import link

SOCKET_TIMEOUT = 3.0


class OwnCelery(Celery):
    """Left alone, it would give way to a host's CELERY_BROKER_URL and the like."""

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(broker_url(settings().redis_url), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(broker_url(settings().redis_url), **options)


class Dispatcher(EventDispatcher):
    counts: ClassVar[Callable[[], dict[str, Any]]] = dict
    """Of the worker's attempts."""

    def send(self, type: str, *args: Any, **options: Any) -> Any:
        """A worker's first heartbeat would be retried for as long as Redis is away, and no signal would end that."""
        counts = Dispatcher.counts() if type.startswith("worker-") else {}
        return super().send(type, *args, **{**options, **counts, "retry": False})


def make_app() -> Celery:
    # Without the Django fixup: the runner looks after database connections.
    app = OwnCelery(
        "orchestrator", set_as_current=False, fixups=[], backend="disabled", loader="celery.loaders.app:AppLoader"
    )
    app.events.dispatcher_cls = f"{__name__}:Dispatcher"
    url, address = broker_url(settings().redis_url), redis_address.parse(settings().redis_url)
    timeouts = {"socket_timeout": SOCKET_TIMEOUT, "socket_connect_timeout": SOCKET_TIMEOUT}
    app.conf.update(
        broker_read_url=url,
        broker_write_url=url,
        broker_use_ssl=address.tls or False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "global_keyprefix": link().prefix,
            "ack_emulation": False,
            "priority_steps": [0],
            **timeouts,
            "master_name": address.master,
            "sentinel_kwargs": {**address.sentinel_options, **timeouts, "retry": None},
            "client_name": address.client_name,
            "socket_keepalive": not url.startswith("redis+socket"),
            "max_retries": 0,
        },
        task_ignore_result=True,
        task_default_queue="none",  # a Celery worker must consume some queue
        worker_lost_wait=0.001,
        worker_proc_alive_timeout=60,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_redirect_stdouts=False,
    )
    logging.getLogger("multiprocessing").addFilter(_as_a_warning)
    return app


def _as_a_warning(record: logging.LogRecord) -> bool:
    """billiard logs a child's death as an error. Whether a task failed by it is for the supervisor to say."""
    if "exited with" in str(record.msg):
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


def broker_url(redis_url: str) -> str:
    """Without its options, which kombu would take for its own."""
    address = redis_address.parse(redis_url)
    login = ":".join(quote(address.login.get(name, ""), safe="") for name in ("username", "password")) + "@"
    login, scheme = login if address.login else "", "sentinel" if address.master else "redis"
    if address.path:
        return f"redis+socket://{login}{quote(address.path)}?virtual_host={address.database}"
    hosts = ((f"[{host}]" if ":" in host else host, port) for host, port in address.hosts)
    return ";".join(f"{scheme}://{login}{host}:{port}/{address.database}" for host, port in hosts)
