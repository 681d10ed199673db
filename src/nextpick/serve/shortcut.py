"""A plain `POST /recommend`, answered at once: in no queue, and before FastAPI's layers, which add a third."""

from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextpick.errors import InputError
from nextpick.serve.batching import Batcher
from nextpick.serve.messages import SHORT_LIST, SMALL_BODY, ListRequest
from nextpick.serve.models import Models

_JSON = (b"content-type", b"application/json")


class Shortcut:
    """Middleware that leaves all else to the app: refusals, which it words, and whatever may take long.

    Args:
        app: The usual way.
        models: Those that answer.
    """

    def __init__(self, app: ASGIApp, models: Models) -> None:
        self._app = app
        self._batcher = Batcher(models)
        self._may_wait = models.journal is not None and models.journal.database.is_remote

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/recommend" or scope.get("method") != "POST" or not _is_json(scope) or self._may_wait:
            return await self._app(scope, receive, send)
        unread = [await receive()]
        answer = await self._answer(unread[0])
        if answer is None:

            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            return await self._app(scope, receive_again, send)
        headers = [_JSON, (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": answer})

    async def _answer(self, received: Message) -> bytes | None:
        body = received.get("body", b"")
        if received.get("more_body") or len(body) > SMALL_BODY:
            return None
        try:
            message = ListRequest.model_validate_json(body)
        except (ValidationError, InputError):
            return None
        return await self._batcher.answer(message) if _is_plain(message) else None


def _is_json(scope: Scope) -> bool:
    return any((name, value.partition(b";")[0]) == _JSON for name, value in scope["headers"])


def _is_plain(message: ListRequest) -> bool:
    """Whether it is sure to be quick. Nothing else is answered meanwhile."""
    reads_catalogue = (
        message.where or message.eligible or message.max_per or message.with_ or message.match or message.who
    )
    length = message.k or sum(message.mix.values())
    return length <= SHORT_LIST and not (message.explained or reads_catalogue)
