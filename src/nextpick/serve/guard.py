"""What stands before every route: the token, the host name, and the counters."""

import hmac
import ipaddress
from functools import cache, lru_cache
from time import perf_counter
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_VARIABLE = "NEXTPICK_TOKEN"
_OPEN = ("/", "/page.js", "/health", "/openapi.json")  # they hold nothing about customers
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
        token: The bearer token to ask for. Without one, only requests that name this machine pass.
        registry: Where the counters are kept.
    """

    def __init__(self, app: ASGIApp, token: str | None, registry: CollectorRegistry) -> None:
        self.app = app
        self.expected = token and f"Bearer {token}".encode()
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
            route = getattr(scope.get("route"), "path", "other")  # never the caller's own path, which is unbounded
            requests, seconds = self._series(route, status)
            requests.inc()
            seconds.observe(perf_counter() - started)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] in _OPEN:
            return None
        headers = Headers(scope=scope)
        if self.expected:
            given = headers.get("authorization", "").encode("latin-1")
            if hmac.compare_digest(given, self.expected):
                return None
            return JSONResponse(
                {"detail": "authorization: send Bearer and the token."}, 401, {"WWW-Authenticate": "Bearer"}
            )
        # A web page could otherwise point its own domain at this machine, and read lists from the visitor's browser.
        if _names_this_machine(headers.get("host", "")):
            return None
        return JSONResponse({"detail": f"host: without {TOKEN_VARIABLE}, only localhost is answered."}, 403)


@lru_cache(16)
def _names_this_machine(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False
