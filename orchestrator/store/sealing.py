"""The form in which users' values are stored. Sealed text is one of:

    the text itself
    ~e:SIZE:KEY:BASE64    encrypted
    ~f:SIZE:KEY:PATH      in a file of PAYLOAD_STORAGE, which is encrypted if there is a KEY
    ~p:SIZE::TEXT         text that would pass for one of these

Sealed text is bound to no row, so SQL can copy it. `size.sql` reads its SIZE.
"""

import base64
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from orchestrator.conf import settings
from orchestrator.errors import Unreadable
from orchestrator.store import cipher, database, files

Text = TypeVar("Text", str, str | None)

ENCRYPTED, IN_A_FILE, ESCAPED = "~e:", "~f:", "~p:"
HEAD = re.compile(r"(~[efp]:)([0-9]{1,10}):([0-9a-f]{8}|):")
FILE_NAME = re.compile(
    r".*/(?P<transaction>[0-9]+)(?:\.(?P<fence>[0-9]+))?-(?P<size>[0-9]+)-(?P<key>[0-9a-f]*)"
    r"-(?P<writer>[0-9a-f]{8})[0-9a-f]{16}"
)
LARGE = 512 * 1024


def seal(text: Text) -> Text:
    if not text:
        return text
    if keys := cipher.keys():
        plain = text.encode(errors="surrogatepass")
        return f"{ENCRYPTED}{len(plain)}:{keys[0].id}:{base64.b64encode(keys[0].encrypt(plain)).decode()}"
    return f"{ESCAPED}{len(text)}::{text}" if HEAD.match(text) else text


def seal_payload(text: Text, fence: int | None = None) -> Text:
    """For the columns in `models.FILE_COLUMNS`. Call it inside `writing`, or for the open attempt with this fence."""
    if not (text and is_for_a_file(text) and (fence or database.in_transaction())):
        return seal(text)
    plain, key = text.encode(errors="surrogatepass"), next(iter(cipher.keys()), None)
    path = files.save(key.encrypt(plain) if key else plain, f"{len(plain)}-{key.id if key else ''}", fence)
    return (path and reference_to(path)) or seal(text)


def writing(texts: Iterable[str | None]) -> AbstractContextManager[None]:
    """A file is safe from the sweep for orphans only while the transaction that it is named after lasts."""
    needs_one = settings().payload_storage and any(map(is_for_a_file, texts)) and not database.in_transaction()
    return database.own_transaction() if needs_one else nullcontext()


def unseal(sealed: Text) -> Text:
    """Raises Unreadable."""
    if not (sealed and (head := HEAD.match(sealed))):
        return sealed
    (kind, size, key_id), rest = head.groups(), sealed[head.end() :]
    if kind == ESCAPED:
        return rest
    key = cipher.key_with(key_id) if key_id else None
    try:
        content = files.read(rest, int(size)) if kind == IN_A_FILE else base64.b64decode(rest)
        plain = key.decrypt(content) if key else content
        if len(plain) == int(size):
            return plain.decode(errors="surrogatepass")
    except ValueError:
        pass
    raise Unreadable("A stored value has been altered or damaged.")


def unseal_to_show(sealed: Text) -> Text:
    try:
        return unseal(sealed)
    except Unreadable as error:
        return f"({error})"


def path_of(sealed: str) -> str | None:
    return sealed[head.end() :] if (head := HEAD.match(sealed)) and head[1] == IN_A_FILE else None


def reference_to(path: str) -> str | None:
    """None for a file that is not ours."""
    name = FILE_NAME.fullmatch(path)
    return f"{IN_A_FILE}{name['size']}:{name['key']}:{path}" if name else None


def size_of(sealed: str) -> int:
    return int(head[2]) if (head := HEAD.match(sealed)) else len(sealed)


def is_in_a_file(sealed: str) -> bool:
    return sealed.startswith(IN_A_FILE)


def is_for_a_file(text: str | None) -> bool:
    return len(text or "") > LARGE and settings().payload_storage is not None
