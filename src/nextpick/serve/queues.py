"""Each kind of work waits in a short queue of its own, so that none can hold up the others."""

import asyncio
import threading
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextpick.runtime.executor import Stopped, stopping_on
from nextpick.serve.guard import SEGMENT_PREFIX
from nextpick.serve.messages import SHORT_LIST, SMALL_BODY

PLACES = {"audiences": 4, "batches": 16, "large requests": 64, "relations": 256, "small requests": 256}
_WRITING = ("/events", "/items", SEGMENT_PREFIX)  # they wait together, for the disk
_FEW_QUERIES = 10
_HUNG_UP = 499  # as nginx counts it; only the metrics see it


class _Demands(BaseModel):
    """The fields of any request that tell how long it may take."""

    queries: list[Any] = []
    k: int | None = None
    mix: dict[str, int] = {}
    by: str | None = None


class Queues:
    """Middleware that lets one `POST` of each kind into the app at a time. Those beyond its `PLACES` get a 503.

    A request whose caller hangs up leaves its queue, or stops before its next shard. Its body is checked only when its
    turn comes, since a large one takes as long as many lists.

    Args:
        app: What answers. Its routes do their work on threads.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turns = {kind: asyncio.Lock() for kind in PLACES}
        self._taken = dict.fromkeys(PLACES, 0)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"].startswith(_WRITING):
            return await self._app(scope, receive, send)
        # The body comes in and the answer goes out with no place taken, so that a slow caller holds up nobody.
        try:
            answer = await self._queued(scope, receive, await Request(scope, receive).body())
        except ClientDisconnect:
            answer = Response(status_code=_HUNG_UP)
        except asyncio.CancelledError:  # Uvicorn's, when the time to finish is up; it would log a traceback
            answer = _unavailable("The server is stopping.")
        if isinstance(answer, Response):
            return await answer(scope, receive, send)
        for message in answer:
            await send(message)
        return None

    async def _queued(self, scope: Scope, receive: Receive, body: bytes) -> Response | list[Message]:
        kind = _kind_of(scope["path"], body)
        if self._taken[kind] >= PLACES[kind]:
            return _unavailable(f"The queue for {kind} is full. Try again shortly.")
        self._taken[kind] += 1
        stop = threading.Event()
        hang_up = asyncio.ensure_future(receive())  # after the body, nothing else can come
        hang_up.add_done_callback(lambda _: stop.set())
        try:
            await _acquire(self._turns[kind], unless=hang_up)
            try:
                return await self._answer(scope, body, stop)
            finally:
                self._turns[kind].release()
        finally:
            hang_up.cancel()
            self._taken[kind] -= 1

    async def _answer(self, scope: Scope, body: bytes, stop: threading.Event) -> list[Message]:
        answer: list[Message] = []

        async def whole_body() -> Message:
            return {"type": "http.request", "body": body}

        async def keep(message: Message) -> None:
            answer.append(message)

        with stopping_on(stop), suppress(Stopped):
            await self._app(scope, whole_body, keep)
            return answer
        raise ClientDisconnect


async def _acquire(turn: asyncio.Lock, unless: asyncio.Future[Any]) -> None:
    """Wait for the `turn`, or raise `ClientDisconnect` without it if the caller hangs up first."""
    acquiring = asyncio.ensure_future(turn.acquire())
    try:
        await asyncio.wait([acquiring, unless], return_when=asyncio.FIRST_COMPLETED)
    finally:
        was_waiting = acquiring.cancel()
    if was_waiting:
        raise ClientDisconnect


def _kind_of(path: str, body: bytes) -> str:
    if path == "/audience":
        return "audiences"
    if len(body) > SMALL_BODY:
        return "batches" if path == "/recommend/batch" else "large requests"
    try:
        demands = _Demands.model_validate_json(body)
    except ValidationError:  # the route words what is wrong
        return "large requests"
    if len(demands.queries) > _FEW_QUERIES:
        return "batches"
    if demands.by:  # the first one counts the whole log
        return "relations"
    return "large requests" if (demands.k or sum(demands.mix.values())) > SHORT_LIST else "small requests"


def _unavailable(detail: str) -> Response:
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
