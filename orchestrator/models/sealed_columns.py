"""Where users' values are stored."""

from django.db.models import Model

from orchestrator.models.attempt import Attempt, Heartbeat
from orchestrator.models.bulk_target import BulkTarget
from orchestrator.models.confirmation import Confirmation
from orchestrator.models.context import Context
from orchestrator.models.message import Message
from orchestrator.models.operation import Operation
from orchestrator.models.process import Process
from orchestrator.models.schedule import Schedule
from orchestrator.models.step import Step
from orchestrator.models.task import Task

FILE_COLUMNS: dict[type[Model], tuple[str, ...]] = {
    Task: ("arguments", "result"),
    Process: ("arguments", "result"),
    Message: ("payload", "reply"),
    Context: ("data",),
}
"""These may refer to a file."""
OTHER_COLUMNS: dict[type[Model], tuple[str, ...]] = {
    Task: ("captured", "error", "sealed_debounce_key"),
    Process: ("captured", "error", "traceback", "sealed_debounce_key"),
    Message: ("error",),
    Attempt: ("error", "traceback", "log"),
    Heartbeat: ("log",),
    Step: ("identity", "value"),
    Schedule: ("arguments", "captured", "error"),
    Operation: ("reason",),
    BulkTarget: ("note",),
    Confirmation: ("options", "outcome"),
}
