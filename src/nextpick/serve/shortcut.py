"""A plain `POST /recommend`, answered before FastAPI's layers, which take as long as a third of the scoring."""

from fastapi import HTTPException
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextpick.errors import InputError
from nextpick.serve.messages import MAX_BODY, ListRequest
from nextpick.serve.models import Models

_PATH = "/recommend"
_JSON = (b"content-type", b"application/json")


def one_list(models: Models, message: ListRequest) -> bytes:
    """The body of the answer to a `message`, from one of the `models`."""
    live = models.live(message.model)
    return to_json({"items": live.recommend([message], message)[0], "model_id": live.model.id})


class Shortcut:
    """Middleware that leaves all else to the app: refusals, which it words, and reasons, which get a thread there.

    Args:
        app: The usual way.
        models: Those that answer.
    """

    def __init__(self, app: ASGIApp, models: Models) -> None:
        self._app = app
        self._models = models
        self._route = Route(_PATH, app)  # for the metrics' label

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != _PATH or scope.get("method") != "POST" or _JSON not in scope["headers"]:
            return await self._app(scope, receive, send)
        unread = [await receive()]
        answer = self._answer(unread[0])
        if answer is None:

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            return await self._app(scope, receive_again, send)
        scope["route"] = self._route
        headers = [_JSON, (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": answer})

    def _answer(self, received: Message) -> bytes | None:
        body = received.get("body", b"")
        if received.get("more_body") or len(body) > MAX_BODY:
            return None
        try:
            message = ListRequest.model_validate_json(body)
            return None if message.explained else one_list(self._models, message)
        except (ValidationError, InputError, HTTPException):
            return None
