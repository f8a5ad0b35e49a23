"""The Django admin's pages. They only read."""

from orchestrator.admin import tasks, workers

__all__ = ["tasks", "workers"]
