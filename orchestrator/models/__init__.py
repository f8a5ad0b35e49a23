"""What PostgreSQL stores.

Foreign keys on the hot path have no database constraint. PostgreSQL caches the plan of each check,
and one made while a table was empty would scan it for every task once it has grown.
"""

from orchestrator.models.api_key import ApiKey
from orchestrator.models.attempt import Attempt, Heartbeat, Outcome
from orchestrator.models.bulk_target import BulkTarget
from orchestrator.models.code_version import CodeVersion
from orchestrator.models.confirmation import Confirmation
from orchestrator.models.context import Context
from orchestrator.models.era import Era
from orchestrator.models.incarnation import Incarnation
from orchestrator.models.line import Claim, Departure, Holding, Ticket
from orchestrator.models.merged_call import MergedCall
from orchestrator.models.message import Message
from orchestrator.models.operation import Operation
from orchestrator.models.pages import Activity, Failure, Overview, Resource
from orchestrator.models.process import Intent, Process
from orchestrator.models.rate import Rate, RateStart, Reservation
from orchestrator.models.retired_key import RetiredKey
from orchestrator.models.schedule import Schedule
from orchestrator.models.statistics import Minute, Quarter
from orchestrator.models.step import Step
from orchestrator.models.sync_state import SyncState
from orchestrator.models.task import Task
from orchestrator.models.work import FINAL, Reason, State, Work
from orchestrator.models.worker import Worker
