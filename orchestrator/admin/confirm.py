"""The page between choosing an operation and doing it."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from orchestrator.admin.base import Console, by
from orchestrator.admin.forms import ActionForm
from orchestrator.admin.once import Outcome, act_once, sent_token, token_of
from orchestrator.errors import InvalidState
from orchestrator.models import Confirmation, Task, Work
from orchestrator.operations import actions, bulk, confirmations
from orchestrator.operations.confirmations import COLUMNS
from orchestrator.operations.record import By
from orchestrator.operations.selection import Selection, conditions_of
from orchestrator.templatetags.orchestrator_admin import action_title, page_of, text

MEANINGS = {
    "cancel": "A running body is stopped first. A process stops its steps and then cleans up.",
    "retry": "A task joins the line at the back. A process runs its failed step again, and keeps completed ones.",
    "change": "A timeout counts from the attempt's start. What you leave empty stays as it is.",
    "complete": "A running body is stopped first. The task then counts as completed, with this result.",
    "fail": "A running body is stopped first. The reason becomes the task's error, and no retry follows.",
    "signal": "The process gets it when it next waits for that name.",
    "withdraw": "The signals of that name that it has not taken are discarded. If one has stalled it, it goes on.",
    "move-timer": "A moment in the past fires the timer now. A later refresh leaves it where you put it.",
    "refresh": "Open timers and steps take the durations, timeouts and retries of the deployed code.",
    "pause": "Running steps finish, and nothing new begins, in its children either. Holds and places in line are kept.",
    "resume": "It goes on from where it was.",
    "reset": "Open work is stopped. That step and all later ones are forgotten, and will run again.",
    "terminate": "Its steps are stopped, and its clean-up does not run.",
    "purge": "It is deleted with its history and steps, for good. Only the record of operations stays.",
}
GLANCE, PREVIEW = 0.1, 15.0
LONGEST_MESSAGE = 1000
EXAMPLES = 3
CHOICE = "action", "select_across", ACTION_CHECKBOX_NAME
MAY_WARN = "signal", "resume", "reset"
TOO_OLD = "That preview was over a day old, so nothing was done. This one is new."
LOOK_FIRST = "Nothing was done yet. Check what would happen, and confirm again."


def confirm(
    admin: Console,
    request: HttpRequest,
    action: str,
    rows: QuerySet[Any],
    selections: Iterable[Selection] = (),
    *,
    only: Work | None = None,
) -> HttpResponse:
    """For `only` that work, or for the rows that match when the page is first shown, as `selections` say."""
    admin.require_operate(request)
    submitted, sent, fixed = request.POST.get("submitted"), sent_token(request), None
    if only:
        fixed = Confirmation(id=token_of(request), action=action, **{COLUMNS[type(only)]: f"{{{only.id}}}"})
    elif sent and not (fixed := Confirmation.objects.filter(id=sent, action=action).first()):
        messages.warning(request, TOO_OLD)
        submitted = "preview"
    if fixed is None:
        fixed = confirmations.store(confirmations.fix_targets(action, [rows], conditions_of(selections)))
    ids = confirmations.targets_of(fixed).get(rows.model, [])
    only = only or (
        rows.model.objects.filter(id=ids[0]).defer("arguments", "result").first() if len(ids) == 1 else None
    )

    form = ActionForm(action, request.POST if submitted else None, initial=request.GET.dict() if only else None)
    form.describe(ids, only)
    filled = form if submitted else ActionForm(action, {each.name: each.value() for each in form})
    filled.is_valid()
    options, tally = filled.options, None
    is_unseen = filled.digest() != request.POST.get("previewed") and (
        action == "move-timer" or (sent and action in MAY_WARN)
    )
    if options is not None and (submitted != "confirm" or is_unseen or form.errors):
        give_up = time.monotonic() + (PREVIEW if submitted == "preview" else GLANCE)
        tally = bulk.preview(fixed, options, lambda _: time.monotonic() < give_up)
    if submitted == "confirm" and options is not None and form.is_valid():
        if tally and (tally.notes or action == "move-timer"):
            messages.warning(request, LOOK_FIRST)
        else:
            try:
                return act_once(
                    request, partial(_act, admin, fixed, only, by(request, form.cleaned_data["reason"]), options)
                )
            except InvalidState as refusal:
                form.add_error(None, str(refusal))
    if submitted == "preview":
        form.errors.pop("reason", None)

    return admin.page(
        request,
        "confirm",
        f"{action_title(action)}: {only.name if only else f'{len(ids):,} {rows.model._meta.verbose_name_plural}'}",
        action=action_title(action),
        meaning=MEANINGS[action],
        only=only,
        examples=rows.model.objects.filter(id__in=ids[:EXAMPLES]).only("name", "state", "error").order_by("id"),
        form=form,
        tally=tally,
        read_as=actions.in_words(options or {}),
        notes=tally and tally.notes.most_common(10),
        refusals=tally and tally.refusals.most_common(10),
        back=page_of(only) if only else request.get_full_path() if "action" in request.POST else admin.list_url(),
        token=fixed.id,
        carried=[
            ("previewed", filled.digest() if tally else ""),
            *((name, value) for name in CHOICE for value in request.POST.getlist(name)),
        ],
    )


def _act(admin: Console, fixed: Confirmation, only: Work | None, who: By, options: dict[str, Any]) -> Outcome:
    action = fixed.action or ""
    if only is None:
        return Outcome(page_of(Task(id=bulk.start(fixed, who, options))), f"{action_title(action)}: begun.")
    (effect,) = actions.apply_if_matching(action, type(only), [only.id], who, options, fixed.still or {})
    url = admin.list_url() if action == "purge" else page_of(only)
    if effect.is_refused:
        raise InvalidState(effect.note)
    if not effect.applied:
        return Outcome(url, f"{action_title(action)}: no change. {effect.note}", messages.WARNING)
    is_warning = effect.note and action in MAY_WARN
    note = f", {'but' if is_warning else 'and'} it {effect.note.rstrip('.')}" if effect.note else ""
    message = ". ".join([f"{action_title(action)}: done{note}", *effect.changes[:3]]) + "."
    return Outcome(url, text(message)[:LONGEST_MESSAGE], messages.WARNING if is_warning else messages.SUCCESS)
