"""Sending signals and updates. No sender locks the process, so none can hold up its decisions."""

import re
from dataclasses import is_dataclass
from functools import partial
from uuid import UUID

from django.db import IntegrityError
from django.db.models import BigIntegerField, Func, QuerySet, Sum
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from orchestrator.definitions import binary, payloads, secrets, stand_ins, zones
from orchestrator.definitions.limits import HISTORY, HISTORY_BYTES, check_stored_name
from orchestrator.definitions.options import check_key
from orchestrator.engine import wakeups
from orchestrator.errors import InvalidState, NotFound, Rejected
from orchestrator.models import Message, Process
from orchestrator.models.work import key_digest
from orchestrator.store import database, functions, sealing, sql


def send(id: UUID, kind: str, name: str, payload: object, key: str | None) -> tuple[int, bool]:
    """The message's id, and whether it is new. A repeated key stands for the first message, whatever came since."""
    name = check_stored_name(f"The name of a {kind}", name)
    text, outcome = encode(kind, f"The payload of {name!r}", payload)
    digest = key_digest(f"{kind} {name}", key) if check_key(key) and key else None
    earlier = Message.objects.filter(process=id, key=digest).values_list("id", flat=True)
    if digest and (first := earlier.first()):
        return first, False

    process = (
        Process.objects.only("name", "state", "step_count", "messages_forgotten", "history_bytes").filter(id=id).first()
    )
    if process is None:
        raise NotFound(f"No process has the id {id}.")
    if process.is_final:
        raise (Rejected if kind == "update" else InvalidState)(f"{process} has ended: it is {process.state}.")
    sent = sql.call("messages_sent", id)
    if process.step_count + sent - process.messages_forgotten >= HISTORY:
        raise ValueError(f"The history of {process} is at its limit of {HISTORY:,} steps and messages.")
    total_bytes = sql.call("bytes_sent", id) + len(text)
    if process.history_bytes + total_bytes > HISTORY_BYTES:
        raise ValueError(f"The history of {process} is at its limit of 256 MB.")
    try:
        with database.atomic():
            message = Message.objects.create(
                process_id=id,
                kind=kind,
                name=name,
                payload=sealing.seal_payload(text),
                outcome=outcome,
                key=digest,
                ordinal=sent + 1,
                total_bytes=total_bytes,
            )
    except IntegrityError:
        return earlier.get(), False
    database.after_commit(lambda: wakeups.wake_processes({id: wakeups.URGENT if kind == "update" else 0}))
    return message.id, True


def bytes_of(messages: QuerySet[Message]) -> int:
    return int(
        messages.aggregate(
            size=Sum(Func("payload", function=functions.name_of("size"), output_field=BigIntegerField()), default=0)
        )["size"]
    )


def encode(kind: str, what: str, payload: object) -> tuple[str, str | None]:
    """A handler needs an annotation to restore a typed value, so that is marked. A wait with no `type` gets JSON."""
    try:
        return payloads.dump(what, payload), None
    except TypeError as error:
        refusal = str(error)
    payloads.inspect(what, payload, plain=False)
    payload = stand_ins.resolve(what, payload, iterables=kind != "signal")
    if kind == "signal" and not _has_model_or_secret(payload):
        remedy = "Send its plain form, or a model or dataclass that holds it, and give the wait a `type`."
        raise TypeError(re.sub("Annotate its type.*", remedy, refusal))
    try:
        form = binary.dump(payload, partial(to_jsonable_python, bytes_mode="base64", round_trip=True))
    except ValueError as error:
        raise (TypeError if kind == "signal" else Rejected)(f"{what} cannot be stored as JSON: {error}") from None
    payloads.inspect(what, form, plain=True)
    form, revealed = secrets.both_forms(what, payload, form, partial(secrets.ANYTHING.dump_python, round_trip=True))
    return payloads.join(what, form, zones.find(payload), revealed), None if kind == "signal" else "typed"


def _has_model_or_secret(value: object) -> bool:
    if isinstance(value, (BaseModel, *secrets.KINDS)) or is_dataclass(type(value)):
        return True
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | set) else ()
    return any(map(_has_model_or_secret, items))
