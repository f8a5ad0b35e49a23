"""Changes to a task that has not ended. A running body's supervisor picks them up."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from orchestrator.models import Task


def change_options(task: Task, options: Mapping[str, Any]) -> None:
    values = dict(options)
    if "total_timeout" in values and task.started_at:
        limit = values["total_timeout"]
        values["deadline"] = None if limit is None else task.started_at + timedelta(seconds=limit)
    task.write(**values)
