"""Durable tasks and processes for Django, with resources granted strictly in order."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orchestrator.api.tasks import Task, task
from orchestrator.errors import (
    Canceled,
    Failed,
    InvalidState,
    NotFound,
    OrchestratorError,
    Permanent,
    PollAgain,
    StaleWrite,
    Stopped,
    Unavailable,
)
from orchestrator.execution.current import current

if TYPE_CHECKING:
    from orchestrator.api.handles import Handle, TaskHandle
    from orchestrator.api.lookup import get

__all__ = [
    "Canceled",
    "Failed",
    "Handle",
    "InvalidState",
    "NotFound",
    "OrchestratorError",
    "Permanent",
    "PollAgain",
    "StaleWrite",
    "Stopped",
    "Task",
    "TaskHandle",
    "Unavailable",
    "current",
    "get",
    "task",
]

# These load models, which Django forbids before its set-up.
_LOADED_ON_USE = {"Handle": "handles", "TaskHandle": "handles", "get": "lookup"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
        return getattr(import_module(f"orchestrator.api.{_LOADED_ON_USE[name]}"), name)
