"""The digests in `debounce_key`. Runs that share one never overlap.

A digest may stand for a call's arguments, so with ENCRYPTION_KEYS it is keyed, and has one form for each key. While
unfinished work has an earlier form, new calls take that one too.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from orchestrator.definitions.definition import Call
from orchestrator.errors import Unreadable
from orchestrator.models import RetiredKey, Work
from orchestrator.models.work import key_digest
from orchestrator.store import cipher, database, sealing, sql

IN_USE = """
SELECT wanted FROM unnest(%s::uuid[]) wanted, LATERAL (
    SELECT FROM {table} WHERE debounce_key = wanted AND finished_at IS NULL ORDER BY debounce, id LIMIT 1) work
"""


def columns_for(model: type[Work], calls: Mapping[UUID, Call]) -> dict[UUID, dict[str, Any]]:
    """For those of the calls that are debounced."""
    keys = {id: (call.definition.names, call.debounce_key) for id, call in calls.items() if call.debounce_key}
    plain = {(names, key): [key_digest(name, key) for name in names] for names, key in set(keys.values())}
    forms = forms_of([digest for digests in plain.values() for digest in digests])
    choices = {key: [form for digest in digests for form in forms[digest]] for key, digests in plain.items()}
    taken = in_use(model, (form for each in choices.values() for form in each[1:]))
    columns = {
        key: {
            "debounce_key": next((form for form in each if form in taken), each[0]).hex,
            "sealed_debounce_key": sealing.seal(plain[key][0].hex),
        }
        for key, each in choices.items()
    }
    return {id: columns[key] for id, key in keys.items()}


def forms_of(plain: Collection[UUID]) -> dict[UUID, list[UUID]]:
    """Of each unkeyed digest, the current form first."""
    secrets = [key.digest_key for key in cipher.keys()]
    if secrets and plain:
        secrets += [each for each in _retired().values() if each not in secrets]
    return {each: [*(UUID(bytes=cipher.hide(each.bytes, secret)) for secret in secrets), each] for each in plain}


def other_forms(works: Iterable[Work]) -> dict[UUID, set[UUID]]:
    """By id, the other digests under which the same key's work may be stored, as far as this program can tell."""
    plain = {}
    for work in works if cipher.keys() else ():
        with suppress(Unreadable):
            if work.sealed_debounce_key:
                plain[work] = UUID(sealing.unseal(work.sealed_debounce_key))
    forms = forms_of(plain.values())
    return {work.id: {form for form in forms[each] if form != work.debounce_key} for work, each in plain.items()}


def in_use(model: type[Work], digests: Iterable[UUID]) -> set[UUID]:
    """One probe for each, since a digest may have any number of calls."""
    if not (wanted := list(digests)):
        return set()
    with database.connection().cursor() as cursor:
        cursor.execute(IN_USE.format(table=model._meta.db_table), [sql.array(wanted)])
        return {digest for (digest,) in cursor.fetchall()}


def for_succession(key_digest_of_run: UUID) -> UUID:
    """For a run that is stopping, and the later runs of its `key`. Keys are stored plain, so this is not keyed."""
    return key_digest(key_digest_of_run.hex, "succession")


def retire_other_keys() -> None:
    """So that a program with only the first key still finds the work whose digests the other keys have made."""
    for id, secret in (_retired() | {key.id: key.digest_key for key in cipher.keys()[1:]}).items():
        RetiredKey.objects.update_or_create(id=id, defaults={"digest_key": sealing.seal(secret.hex())})


def _retired() -> dict[str, bytes]:
    secrets = {}
    for id, sealed in RetiredKey.objects.order_by("id").values_list("id", "digest_key"):
        with suppress(Unreadable):  # the keys were replaced without `reencrypt`
            secrets[id] = bytes.fromhex(sealing.unseal(sealed))
    return secrets
