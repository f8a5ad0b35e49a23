"""Who has a `key`.

A run that is stopping for good gives an "unfinished" key up to the next call, which then follows it: the new run is
held back, as a debounced one is, until the old one has ended.
"""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, F, Q

from orchestrator.definitions.definition import Call
from orchestrator.engine import debounce_keys
from orchestrator.errors import InvalidState
from orchestrator.models import Intent, Process, Task, Work
from orchestrator.models.base import Now
from orchestrator.models.work import IS_DEBOUNCED, Debounce, key_digest

MAY_YIELD = Q(key_scope="unfinished", finished_at=None)
IS_OUT_OF_TIME = Q(deadline__lte=Now())
YIELDS_ITS_KEY = {
    Task: MAY_YIELD & (Q(wish__isnull=False) | IS_OUT_OF_TIME),
    Process: MAY_YIELD & (Q(intent__in=(Intent.CANCEL, Intent.TIMEOUT, Intent.TERMINATE)) | IS_OUT_OF_TIME),
}


def look_up(model: type[Work], calls: Mapping[UUID, Call]) -> tuple[dict[UUID, UUID], dict[UUID, dict[str, Any]]]:
    """For the repeats, the work that has their key. For the calls that must follow a run, the columns that say so."""
    wanted = [
        (id, key_digest(name, call.key)) for id, call in calls.items() if call.key for name in call.definition.names
    ]
    if not wanted:
        return {}, {}
    taken, followed = _holders(model, {digest for _, digest in wanted})
    repeats = {id: taken[digest] for id, digest in wanted if digest in taken}
    return repeats, {
        id: {"debounce": Debounce.MERGED, "debounce_key": followed[digest].hex}
        for id, digest in wanted
        if digest in followed and id not in repeats
    }


def key_to_retake(work: Work) -> UUID | None:
    """For work that is reopened, or that was stopping and goes on after all."""
    others = type(work).objects.exclude(id=work.id).values_list("id", flat=True)
    if work.debounce_key and not work.key and work.is_final:
        same = others.filter(debounce_key__in=[work.debounce_key, *debounce_keys.other_forms([work]).get(work.id, ())])
        # An earlier call must not run after a later one, whose result it would overwrite.
        if rival := same.filter(IS_DEBOUNCED).first() or same.filter(name=work.name, id__gt=work.id).first():
            raise InvalidState(f"{work} is debounced, and {rival} has taken over from it.")
    digest = work.key_digest or (key_digest(work.name, work.key) if work.key else None)
    if digest and (other := others.filter(key_digest=digest).first()):
        raise InvalidState(f"The key of {work} now belongs to {other}.")
    if digest and (other := others.filter(IS_DEBOUNCED, debounce_key=debounce_keys.for_succession(digest)).first()):
        raise InvalidState(f"{other} had the key of {work}, and has not stopped yet.")
    return digest


def _holders(model: type[Work], digests: set[UUID]) -> tuple[dict[UUID, UUID], dict[UUID, UUID]]:
    """By key, the work that has it, and the `debounce_key` of an unfinished run that has given it up."""
    keys = {debounce_keys.for_succession(digest): digest for digest in digests}
    rows = model.objects.filter(Q(key_digest__in=digests) | Q(IS_DEBOUNCED, debounce_key__in=keys))
    yields = ExpressionWrapper(YIELDS_ITS_KEY[model], BooleanField())
    taken, followed = {}, {}
    for id, digest, succession, must_yield in rows.values_list("id", "key_digest", "debounce_key", yields):
        if digest not in digests:
            followed[keys[succession]] = succession
        elif not must_yield:
            taken[digest] = id
        else:
            followed[digest] = debounce_keys.for_succession(digest)
            # If the run has changed meanwhile, the insert finds the key taken, or the new run is let go at once.
            holder = model.objects.filter(YIELDS_ITS_KEY[model], id=id, key_digest=digest)
            holder.update(key_digest=None, debounce_key=followed[digest], version=F("version") + 1)
    return taken, followed
