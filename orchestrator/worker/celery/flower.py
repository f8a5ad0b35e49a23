"""Flower, on the orchestrator's Celery app and never without a login."""

import logging
import os
import signal
from contextlib import suppress

from django.core.exceptions import ImproperlyConfigured
from flower import command
from flower.app import Flower
from flower.urls import settings
from tornado.options import options

from orchestrator.patches import celery_signals, flower_metrics
from orchestrator.worker.celery.app import make_app


def run_flower(address: str, port: int) -> None:
    celery_signals.shut_out()
    os.environ.pop("FLOWER_PORT", None)  # Kubernetes sets it to a URL if a service has that name
    command.apply_env_options()
    logins = [login.partition(":") for login in options.basic_auth or []]
    if not options.auth and not (logins and all(user and password for user, _, password in logins)):
        raise ImproperlyConfigured("Flower needs a login. Set FLOWER_BASIC_AUTH to user:password.")
    options.address, options.port = address, port
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # it warns whenever no worker is up yet
    options.enable_events = False  # attempts always send theirs
    flower_metrics.install()
    command.extract_settings()
    command.setup_logging()

    flower = Flower(capp=make_app(), options=options, **settings)
    flower.start_http_server()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        flower.start()
    os._exit(0)  # its threads may be waiting for Redis
