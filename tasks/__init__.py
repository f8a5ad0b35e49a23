"""This deployment's own tasks and processes: the worked examples."""

from tasks import backup, mirror, reminder

__all__ = ["backup", "mirror", "reminder"]
