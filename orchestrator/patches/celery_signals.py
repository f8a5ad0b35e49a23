"""Keeps a host project's Celery out of our roles, though its signals and shared tasks are global."""

from collections.abc import Callable

import celery
from celery import signals

# What these tell of is the host's own doing: a body that sends one of the host's tasks, or applies it in place.
HOSTS_OWN = (
    "before_task_publish", "after_task_publish",
    "task_prerun", "task_postrun", "task_success", "task_retry", "task_failure", "task_internal_error",
)  # fmt: skip


def shut_out() -> Callable[[], None]:
    """Returns a function that makes the host's app the current one again, which a `@shared_task` binds to."""
    for name in set(signals.__all__).difference(HOSTS_OWN):
        getattr(signals, name).send = lambda *_, **__: []  # whoever has connected, or connects later
    vars(signals.setup_logging)["send"] = lambda *_, **__: [(None, None)]  # keeps the project's logging
    host_app = celery.current_app._get_current_object()  # type: ignore[attr-defined]

    def restore() -> None:
        host_app.set_current()
        host_app.set_default()

    restore()
    return restore
