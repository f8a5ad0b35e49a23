"""Locks on Redis: the first-come, first-served gate and a re-entrant lease lock."""

from locking.alarms import Alarms
from locking.gate import Gate
from locking.lease_lock import LeaseLock
from locking.tickets import Pick, Reply, Ticket

__all__ = ["Alarms", "Gate", "LeaseLock", "Pick", "Reply", "Ticket"]
