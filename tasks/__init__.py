"""This deployment's own tasks and processes: the worked examples."""

from tasks import mirror

__all__ = ["mirror"]
