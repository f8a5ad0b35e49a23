"""The keys that come from ENCRYPTION_KEYS."""

import hashlib
import os
from functools import cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from orchestrator.conf import settings
from orchestrator.errors import Unreadable

NONCE = 12


class Key:
    """GCM-SIV, since one key may meet more random nonces than plain GCM allows."""

    def __init__(self, secret: str) -> None:
        material = HKDF(SHA256(), 68, None, b"orchestrator").derive(secret.encode())
        self._cipher, self.digest_key, self.id = AESGCMSIV(material[:32]), material[32:64], material[64:].hex()

    def encrypt(self, plain: bytes) -> bytes:
        nonce = os.urandom(NONCE)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def decrypt(self, encrypted: bytes) -> bytes:
        try:
            return self._cipher.decrypt(encrypted[:NONCE], encrypted[NONCE:], None)
        except (InvalidTag, ValueError):
            raise Unreadable(f"A value under the key {self.id} has been altered or damaged.") from None

    def hide(self, digest: bytes) -> bytes:
        return hide(digest, self.digest_key)


def hide(digest: bytes, digest_key: bytes) -> bytes:
    """A digest of the same size, from which nobody without the key can guess what it stands for."""
    return hashlib.blake2b(digest, digest_size=len(digest), key=digest_key).digest()


def keys() -> tuple[Key, ...]:
    """The first encrypts."""
    return _derived(settings().encryption_keys)


def key_with(id: str) -> Key:
    for key in keys():
        if key.id == id:
            return key
    own = ", ".join(key.id for key in keys()) or "none"
    raise Unreadable(f"A value is encrypted under the key {id}, and its reader has {own}. Add it to ENCRYPTION_KEYS.")


@cache
def _derived(secrets: tuple[str, ...]) -> tuple[Key, ...]:
    return tuple(map(Key, secrets))
