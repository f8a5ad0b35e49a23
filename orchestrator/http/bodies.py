"""Reads a request's JSON, and stops at the first chunk that is past a limit."""

import json
import re
from itertools import accumulate
from typing import Any

from django.http import HttpRequest
from ninja.parser import Parser

from orchestrator.definitions import payloads
from orchestrator.definitions.limits import PAYLOAD_BYTES, PAYLOAD_DEPTH

CHUNK = 65_536
DEEPEST = PAYLOAD_DEPTH + 5
"""A payload lies a few levels down in a body."""
ESCAPE = re.compile(rb"\\.", re.DOTALL)
STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
NO_BRACKETS = bytes(set(range(256)) - STEPS.keys())


class LengthRequired(Exception):
    pass


def most_bytes() -> int:
    """JSON's escapes can make a small payload three times as long."""
    return payloads.most_bytes() + 3 * PAYLOAD_BYTES


def read(request: Any, limit: int) -> Any:
    """An empty body counts as an empty object."""
    too_large = payloads.TooLarge(f"The body is over the limit of {limit:,} bytes.")
    if declared_size(request) > limit:
        raise too_large
    stream, body, nesting = _stream_of(request), bytearray(), _Nesting()
    try:
        while chunk := stream.read(CHUNK):
            body += chunk
            vars(request).setdefault("beginning", chunk)
            if len(body) > limit:
                raise too_large
            nesting.follow(chunk)
        if len(body) < declared_size(request):
            raise ValueError(f"The body ended after {len(body):,} of its {declared_size(request):,} bytes.")
        return json.loads(body) if body.strip() else {}
    except RecursionError:
        raise payloads.too_deep("The body") from None
    except (json.JSONDecodeError, UnicodeDecodeError, OSError) as error:
        raise ValueError(f"The body is not JSON: {error}.") from None


def _stream_of(request: HttpRequest) -> Any:
    """Under WSGI, Django takes a body with no declared size for an empty one."""
    if declared_size(request) or "wsgi.input" not in request.META:
        return request
    if request.META.get("wsgi.input_terminated"):
        return request.META["wsgi.input"]
    if "Transfer-Encoding" in request.headers:
        raise LengthRequired("This web server cannot read a chunked body. Send it with a Content-Length.")
    return request


def declared_size(request: HttpRequest) -> int:
    size = request.META.get("CONTENT_LENGTH") or ""
    return int(size) if size.isdecimal() else 0


def hand_to_ninja(request: Any, body: Any) -> None:
    """It asks for `request.body`, which Django would refuse once the stream has been read."""
    request._body, request.parsed_body = b"{}", body


class AlreadyRead(Parser):
    def parse_body(self, request: Any) -> Any:
        return request.parsed_body


class _Nesting:
    def __init__(self) -> None:
        self._depth = self._in_text = 0
        self._backslash = b""

    def follow(self, chunk: bytes) -> None:
        plain = ESCAPE.sub(b"", self._backslash + chunk.replace(b"\0", b""))  # PowerShell may send UTF-16
        self._backslash = b"\\" * plain.endswith(b"\\")
        parts = plain.split(b'"')
        brackets = b"".join(parts[self._in_text :: 2]).translate(None, NO_BRACKETS)
        self._in_text ^= (len(parts) - 1) % 2
        depths = list(accumulate(map(STEPS.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        if max(depths) > DEEPEST:
            raise payloads.too_deep("The body")
