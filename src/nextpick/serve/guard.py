"""What stands before every route: the token or the signs of a stranger, and the counters."""

import hmac
import ipaddress
import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from functools import cache, lru_cache
from time import perf_counter
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_VARIABLE = "NEXTPICK_TOKEN"
SEGMENT_PREFIX = "/v1/"
_NO_TOKEN = "authorization: send Bearer and the token."
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_OPEN = ("/", "/page.js", "/health", "/openapi.json")  # they hold nothing about customers
_PROXY_HEADER = re.compile(r"forwarded|^via$|^x-(envoy|original)-|(real|client|connecting)-?ip$")
_BUCKETS = (0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach `host`, a name or an address."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Middleware that refuses strangers, and counts and times every request.

    Args:
        app: What answers the requests that pass.
        token: The bearer token to ask for. Without one, only requests from this machine itself pass.
        routes: The paths to count by. A caller's own could be any number.
        registry: Where the counters are kept.
    """

    def __init__(self, app: ASGIApp, token: str | None, routes: Collection[str], registry: CollectorRegistry) -> None:
        self.app = app
        self.token = token
        self.routes = routes
        self.requests = Counter("nextpick_requests", "Requests answered", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "nextpick_request_seconds", "Time to answer", ["route"], registry=registry, buckets=_BUCKETS
        )
        self._series = cache(lambda route, status: (self.requests.labels(route, status), self.seconds.labels(route)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = perf_counter()
        status = 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            responder = self._refusal(scope) or self.app
            return await responder(scope, receive, noting)
        finally:
            route = scope["path"] if scope["path"] in self.routes else "other"
            requests, seconds = self._series(route, status)
            requests.inc()
            seconds.observe(perf_counter() - started)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] in _OPEN:
            return None
        headers = Headers(scope=scope)
        if self.token:
            leaves_key_to_body = scope["path"].startswith(SEGMENT_PREFIX) and "authorization" not in headers
            if leaves_key_to_body or _is_token(_credential(headers), self.token):
                return None
            return JSONResponse({"detail": _NO_TOKEN}, 401, _CHALLENGE)
        if sign := _sign_of_stranger(headers, scope["http_version"]):
            detail = f"{sign}: without {TOKEN_VARIABLE}, only localhost is answered, and never through a proxy."
            return JSONResponse({"detail": detail}, 403)
        return None


def check_write_key(headers: Headers, write_key: str | None, token: str | None) -> None:
    """Some of Segment's clients send the `token` as the body's `write_key`, and not in the `headers`."""
    if token and "authorization" not in headers and not _is_token((write_key or "").encode(), token):
        raise HTTPException(401, "writeKey: send the server's token.", _CHALLENGE)


def _credential(headers: Headers) -> bytes:
    """A bearer token, or the name of basic authentication, where Segment's clients put their write key."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(given).removesuffix(b":")
    return given.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _is_token(given: bytes, token: str) -> bool:
    return hmac.compare_digest(given, token.encode())


def _sign_of_stranger(headers: Headers, http_version: str) -> str | None:
    """What shows that a request may come from elsewhere, though its connection is from this machine."""
    # A web page could otherwise point its own domain at this machine, and read lists from the visitor's browser.
    if not _names_this_machine(f"//{headers.get('host', '')}"):
        return "host"
    if http_version == "1.0":  # nginx adds no header by default, but most of its versions speak this
        return "HTTP/1.0"
    for name, value in headers.items():
        if _PROXY_HEADER.search(name):
            return name
        if name in ("origin", "referer") and not _names_this_machine(value):  # a browser names the proxy's address
            return name
    return None


@lru_cache(16)
def _names_this_machine(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
