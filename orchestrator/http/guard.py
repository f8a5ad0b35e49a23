"""What every request passes: its key, its body's limits, and the status for each error."""

import logging
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

from django.contrib.auth.decorators import login_not_required
from django.db import connections
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import URLPattern, re_path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI
from ninja.errors import ValidationError

from orchestrator.definitions import registry
from orchestrator.definitions.payloads import TooLarge
from orchestrator.engine import news
from orchestrator.errors import InvalidState, NotFound, Rejected, Unavailable, Unreadable
from orchestrator.http import bodies
from orchestrator.http.serving import SMALL_BODY, Desk
from orchestrator.models import ApiKey
from orchestrator.operations import api_keys
from orchestrator.operations.record import By
from orchestrator.store import database

logger = logging.getLogger(__name__)

ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MOST_WITHOUT_A_KEY = 4096


class Unauthorized(Exception):
    pass


class Forbidden(Exception):
    pass


# Conductor's clients ask for a new token when they meet INVALID_TOKEN.
ERRORS: list[tuple[Any, int, str]] = [
    (Unauthorized, 401, "INVALID_TOKEN"),
    (Forbidden, 403, "FORBIDDEN"),
    (NotFound, 404, "NOT_FOUND"),
    (InvalidState, 409, "INVALID_STATE"),
    (bodies.LengthRequired, 411, "LENGTH_REQUIRED"),
    (TooLarge, 413, "TOO_LARGE"),
    (Rejected, 422, "REJECTED"),
    ((ValidationError, TypeError, ValueError), 422, "BAD_INPUT"),
    (database.OUTAGES, 503, "UNAVAILABLE"),
]


class Request(HttpRequest):
    key: ApiKey
    beginning: bytes
    """Of its body, once some of that has been read."""


Refused = Callable[[Request, TooLarge], None]
Unserved = Callable[[Request], None]


def new_api(name: str, **options: Any) -> NinjaAPI:
    api = NinjaAPI(urls_namespace=name, parser=bodies.AlreadyRead(), openapi_url=None, docs_url=None, **options)
    for kind in (Exception, ValidationError):
        api.add_exception_handler(kind, _raise)
    return api


def urls_of(
    api: NinjaAPI, *, open_to_all: str = "", on_too_large: Refused | None = None, on_outage: Unserved | None = None
) -> list[URLPattern]:
    """An unknown path needs a key too, so that nothing can be learned without one."""
    known = [each for each in api.urls[0] if isinstance(each, URLPattern) and each.name != "api-root"]
    return [
        URLPattern(
            each.pattern,
            _guarded(each.callback, str(each.pattern) != open_to_all, on_too_large, on_outage),
            name=each.name,
        )
        for each in (*known, re_path(r"^", _no_such_path))
    ]


def require(request: Request, ability: str, name: str | None = None) -> None:
    if ability not in request.key.abilities:
        raise Forbidden(f"This key cannot {ability}. It can: {', '.join(request.key.abilities)}.")
    if name is not None and not request.key.covers(name):
        raise Forbidden(f"This key is only for the names {', '.join(request.key.patterns)}.")


def by(request: Request, reason: str = "") -> By:
    return By(reason, f"key {request.key.name}")


def scrubbed(key: ApiKey, text: str, own: str) -> str:
    """A message may speak of work that the key must not learn of."""
    if not key.is_restricted:
        return text
    for name in (each for each in registry.names() if each in text and not key.covers(each)):
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\.?\w)", "…", text)
    return ID.sub(lambda found: found[0] if found[0] in own else "…", text)


def _guarded(
    view: Callable[..., HttpResponse], needs_key: bool, on_too_large: Refused | None, on_outage: Unserved | None
) -> Callable[..., HttpResponse]:
    def guarded(request: Request, **arguments: Any) -> HttpResponse:
        try:
            with Desk(request) as desk, database.explained():
                token = news.while_waiting.set(desk.given_up)
                try:
                    if needs_key:
                        request.key = _key_of(request)
                    if request.method == "POST":
                        _read_body(request, desk, bodies.most_bytes() if needs_key else MOST_WITHOUT_A_KEY)
                    return view(request, **arguments)
                except TooLarge as error:
                    if on_too_large and needs_key:
                        on_too_large(request, error)
                    raise
                finally:
                    news.while_waiting.reset(token)
        except Exception as error:
            if on_outage and isinstance(error, database.OUTAGES):
                on_outage(request)
            return _answer_to(request, error)

    guarded._non_atomic_requests = set(connections)  # type: ignore[attr-defined]  # a wait must hold no transaction
    return never_cache(csrf_exempt(login_not_required(guarded)))


def _key_of(request: HttpRequest) -> ApiKey:
    scheme, _, secret = request.headers.get("Authorization", "").strip().partition(" ")
    token = api_keys.token_of(secret) if scheme.lower() == "bearer" else request.headers.get("X-Authorization")
    if token and (key := key_with(token)):
        return key
    raise Unauthorized("Send a key in use, as `Authorization: Bearer SECRET`. `orchestrator api-key` makes one.")


def key_with(token: str) -> ApiKey | None:
    try:
        return api_keys.with_token(token)
    except Unavailable:  # this first statement finds the connections that have died while idle
        return api_keys.with_token(token)


def require_key_in_use(request: Request) -> None:
    """After a wait, in which it may have been revoked."""
    _key_of(request)


def _read_body(request: HttpRequest, desk: Desk, limit: int) -> None:
    is_small = bodies.declared_size(request) <= SMALL_BODY and "Transfer-Encoding" not in request.headers
    with nullcontext() if is_small else desk.given_up():
        bodies.hand_to_ninja(request, bodies.read(request, limit))


def _answer_to(request: Request, error: Exception) -> HttpResponse:
    for kinds, status, code in ERRORS:
        if isinstance(error, kinds):
            message = _explain(error) if isinstance(error, ValidationError) else str(error)
            if status == 503 and not isinstance(error, Unreadable):  # the cause names hosts and users
                logger.warning("A request must wait: %s", error)
                message = "The database cannot be used just now. Try again."
            elif status == 409:
                message = scrubbed(request.key, message, request.path.lower())
            headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
            return JsonResponse({"error": code, "message": message}, status=status, headers=headers)
    raise error


def _explain(error: ValidationError) -> str:
    def where(location: tuple[object, ...]) -> str:
        return ".".join(map(str, location[2:] if location[0] == "body" else location[1:])) or "The body"

    return "; ".join(f"{where(each['loc'])}: {each['msg']}" for each in error.errors[:10])


def _raise(request: HttpRequest, error: Any) -> NoReturn:
    raise error


def _no_such_path(request: HttpRequest) -> NoReturn:
    raise NotFound("There is no such path. /api/v1/openapi.json lists them.")
