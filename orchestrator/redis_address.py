"""REDIS_URL, read once. redis-py and kombu each spell it in their own way, and each chokes on the other's."""

import re
import ssl
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

SHAPE = "it must look like redis://host:6379/0, or start with rediss://, valkey://, valkeys://, unix:// or sentinel://"
SCHEME = re.compile(r"(?:(?:redis|valkey)(?P<tls>s)?)?\+?(?P<kind>sentinel|unix|socket)?")
# The orchestrator sets these itself, since its waits and its recovery depend on them.
IGNORED = {
    "decode_responses", "health_check_interval", "max_connections", "protocol", "retry_on_error", "retry_on_timeout",
    "socket_connect_timeout", "socket_keepalive", "socket_timeout", "timeout",
}  # fmt: skip
FILES = "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"
VERIFICATION = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


@dataclass(frozen=True, repr=False)
class Address:
    hosts: list[tuple[str, int]]
    """The server's, or the sentinels'. Empty for a socket."""
    path: str | None
    database: int
    login: dict[str, str]
    tls: dict[str, Any] | None
    client_name: str | None
    master: str | None
    sentinel_login: dict[str, str]

    @property
    def options(self) -> dict[str, Any]:
        """For redis-py's `Redis` and `master_for`."""
        tls = {"ssl": True, **self.tls} if self.tls else {}
        return {"db": self.database, "client_name": self.client_name, **self.login, **tls}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        return {**self.sentinel_login, **({"ssl": True, **self.tls} if self.tls else {})}


@cache
def parse(url: str) -> Address:
    """Raises ValueError. Its message never has the URL in it, which may hold a password."""
    url, _, query_text = url.strip().partition("?")
    first, *others = re.split(r"[;,](?=[a-z+]+://)", url)  # Celery repeats the scheme for each sentinel
    parts = [urlsplit(each.replace("[", "%5B").replace("]", "%5D")) for each in (first, *others)]
    if not ("://" in first and parts[0].scheme and (scheme := SCHEME.fullmatch(parts[0].scheme))):
        raise ValueError(SHAPE)
    is_socket, is_sentinel = scheme["kind"] in ("unix", "socket"), scheme["kind"] == "sentinel"
    query = {name: value for name, value in parse_qsl(query_text) if name not in IGNORED}
    given = {"username": parts[0].username, "password": parts[0].password}
    login = {name: text for name, each in given.items() if (text := query.pop(name, "") or unquote(each or ""))}
    segments = [] if is_socket else [unquote(each) for each in parts[-1].path.split("/") if each]
    master = query.pop("master_name", None) if is_sentinel else None
    if is_sentinel and segments and (len(segments) > 1 or not segments[0].isdecimal()):
        master = segments.pop(0)
    database = query.pop("db", None) or query.pop("virtual_host", None) or "/".join(segments) or "0"
    places = [place for each in parts for place in re.split("[,;]", unquote(each.netloc.rpartition("@")[2]))]
    address = Address(
        [] if is_socket else [_host_and_port(place, 26379 if is_sentinel else 6379) for place in places],
        unquote(parts[0].path) if is_socket else None,
        int(database) if database.isdecimal() else -1,
        login,
        _tls(query) if scheme["tls"] else None,
        query.pop("client_name", None),
        master,
        {name: query.pop(f"sentinel_{name}") for name in given if is_sentinel and f"sentinel_{name}" in query},
    )
    if address.database < 0:
        raise ValueError("its database must be a number, and special characters in a password percent-encoded")
    if is_sentinel and not master:
        raise ValueError("it must name the master, as in sentinel://a:26379,b:26379/mymaster/0")
    if len(places) > 1 and not is_sentinel:
        raise ValueError("only sentinel:// can have several hosts. Redis Cluster is not supported")
    for name in query:
        raise ValueError(
            f"the option {name} needs rediss:// or valkeys://"
            if name.startswith("ssl_") and not scheme["tls"]
            else f"the option {name} is not supported"
        )
    return address


def _host_and_port(place: str, usual_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{place}")
        return parts.hostname or "localhost", parts.port or usual_port
    except ValueError:
        raise ValueError("its port must be a number, and special characters in a password percent-encoded") from None


def _tls(query: dict[str, str]) -> dict[str, Any]:
    verification = VERIFICATION.get(query.pop("ssl_cert_reqs", "required").lower().rpartition("_")[2])
    if verification is None:
        raise ValueError(f"ssl_cert_reqs must be one of {', '.join(VERIFICATION)}")
    checks_name = query.pop("ssl_check_hostname", "true").lower() not in ("0", "f", "false", "n", "no")
    return {
        "ssl_cert_reqs": verification,
        "ssl_check_hostname": checks_name and verification != ssl.CERT_NONE,
        **{name: query.pop(name) for name in (*FILES, "ssl_password", "ssl_ciphers") if name in query},
    }
