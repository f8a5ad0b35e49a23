"""Merges debounced calls as they come, and lets each key's run go when it is due and the last has ended."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from orchestrator.engine import wakeups
from orchestrator.models import MergedCall, Message, Process, Task, Work
from orchestrator.models.base import Now, seconds_until
from orchestrator.models.work import IS_DEBOUNCED, Debounce
from orchestrator.operations import debounce, merging
from orchestrator.scheduler.batches import Batches

BATCH = 200
WHILE_ONE_RUNS = 0.2
WHILE_LOCKED = 0.05

_batches: dict[tuple[type[Work], Debounce], Batches] = {
    (model, kind): Batches("debounced calls", BATCH, field="debounce_key")
    for model in (Task, Process)
    for kind in Debounce
}
_mail = Batches("mail for merged calls", BATCH, field="process_id")


def sweep() -> bool:
    # Past its debounce_max, a run in the line has taken in all the calls that it can.
    is_closed = Q(started_at__isnull=False) | Q(debounce_until__lte=Now())
    return _sweep_calls(Task, is_closed) | _sweep_calls(Process, Q()) | _sweep_mail()


def _sweep_calls(model: type[Work], is_closed: Q) -> bool:
    calls = model.objects.filter(IS_DEBOUNCED).order_by("due_at").only("debounce_key")
    if not calls.filter(debounce__in=Debounce.values).exists():
        return False
    merged = calls.filter(debounce=Debounce.MERGED)
    earlier_run = model.objects.filter(IS_DEBOUNCED, is_closed, debounce=None, debounce_key=OuterRef("debounce_key"))
    more = _settle(calls.filter(debounce=Debounce.NEW), _batches[model, Debounce.NEW])
    more |= _settle(merged.filter(~Exists(earlier_run), due_at__lte=Now()), _batches[model, Debounce.MERGED])
    for rows in (merged, merged.filter(due_at__gt=Now())):
        if (delay := rows.values_list(seconds_until("due_at"), flat=True).first()) is not None:
            wakeups.sweep_in(wakeups.DEBOUNCED_CALLS, delay if delay > 0 else WHILE_ONE_RUNS)
    return more


def _settle(calls: QuerySet[Work], batches: Batches) -> bool:
    def settle(batch: list[Work]) -> None:
        left = debounce.settle(calls.model, list({call.debounce_key: None for call in batch if call.debounce_key}))
        if left.too_long:  # it goes on alone, in turns with the other keys
            batches.set_aside(left.too_long, 0)
        for key in left.locked:
            batches.set_aside(key, WHILE_LOCKED)
        if left.locked:
            wakeups.sweep_in(wakeups.DEBOUNCED_CALLS, WHILE_LOCKED)

    return batches.sweep(calls, settle)


def _sweep_mail() -> bool:
    """A sender locks nothing, so its message can commit after the merge."""
    stray = Message.objects.filter(Exists(MergedCall.objects.filter(id=OuterRef("process"))), seen=False)
    return stray.exists() and _mail.sweep(stray.only("process"), _forward)


def _forward(messages: list[Message]) -> None:
    aliases = MergedCall.objects.filter(id__in={message.process_id for message in messages})
    merging.forward_mail(dict(aliases.values_list("id", "run_id")))
