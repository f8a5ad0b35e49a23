"""The Django admin as the console. It reads rows, and changes them only through operations."""

from orchestrator.admin import overview, processes, records, resources, schedules, tasks

__all__ = ["overview", "processes", "records", "resources", "schedules", "tasks"]
