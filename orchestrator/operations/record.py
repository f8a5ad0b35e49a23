"""Every operation runs on a locked, fresh row and leaves a record."""

import getpass
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar
from uuid import UUID

from orchestrator import database
from orchestrator.definitions.limits import storable
from orchestrator.errors import NotFound
from orchestrator.models import Operation, Work

W = TypeVar("W", bound=Work)
LONGEST_REASON = 2000


@contextmanager
def operation(model: type[W], id: UUID, action: str, reason: str, actor: str | None) -> Iterator[W]:
    """Joins the caller's transaction. If the block raises, nothing is changed or recorded."""
    with database.explained(), database.atomic():
        work = model.objects.select_for_update(no_key=True).filter(id=id).first()
        if work is None:
            raise NotFound(f"No {model._meta.verbose_name} has the id {id}.")
        yield work
        reason = storable(str(reason), LONGEST_REASON)
        Operation.objects.create(target_id=id, action=action, actor=storable(actor or system_user()), reason=reason)


@cache
def system_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unnamed"
    return f"{user}@{socket.gethostname()}"
