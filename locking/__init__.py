"""Locks on Redis: the first-come, first-served gate and a re-entrant lease lock."""

from locking.alarms import Alarms
from locking.client import Client
from locking.gate import Gate
from locking.lease_lock import LeaseLock
from locking.tickets import Pick, Ticket

__all__ = ["Alarms", "Client", "Gate", "LeaseLock", "Pick", "Ticket"]
