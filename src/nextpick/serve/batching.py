"""Plain requests that arrive together are scored together, which takes a fraction of the time for each."""

import asyncio
from collections.abc import Sequence

from fastapi import HTTPException
from pydantic_core import to_json

from nextpick.data.ids import UNKNOWN
from nextpick.errors import InputError
from nextpick.kernels.arrays import slices
from nextpick.serve.messages import ListRequest
from nextpick.serve.models import Models

_MOST_AT_ONCE = 32
_OF_QUERY = {"user", "visitor", "history", "cart", "exclude", "time"}  # requests of one batch differ only in these
_Waiting = tuple[ListRequest, asyncio.Future[bytes | None]]


def answers_to(models: Models, messages: Sequence[ListRequest]) -> list[bytes]:
    """The bodies of the answers to `messages` with the same options, from one of the `models`."""
    served = models.served(messages[0].model)
    return [to_json({**answer, "model_id": served.model.id}) for answer in served.lists(messages, messages[0])]


class Batcher:
    """Answers from the `models`, in the event loop. No request waits for others to come."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._waiting: list[_Waiting] = []

    async def answer(self, message: ListRequest) -> bytes | None:
        """The body of the answer to a `message`, or None if it is refused."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_waiting)  # after the requests that the loop has read already
        answer: asyncio.Future[bytes | None] = loop.create_future()
        self._waiting.append((message, answer))
        return await answer

    def _answer_waiting(self) -> None:
        waiting = [(message, answer) for message, answer in self._waiting if not answer.cancelled()]
        self._waiting = []
        batches: dict[str | int, list[_Waiting]] = {}
        for number, (message, answer) in enumerate(waiting):
            key = self._options_of(message) if len(waiting) > 1 else None
            batches.setdefault(key or number, []).append((message, answer))
        for batch in batches.values():
            for part in slices(len(batch), _MOST_AT_ONCE):
                self._answer(batch[part])

    def _answer(self, batch: list[_Waiting]) -> None:
        """If a batch fails, its requests are tried alone, so that one caller's fault harms no other."""
        try:
            bodies = answers_to(self._models, [message for message, _ in batch])
        except Exception as error:
            if len(batch) > 1:
                for request in batch:
                    self._answer([request])
            elif isinstance(error, InputError | HTTPException):
                batch[0][1].set_result(None)
            else:
                batch[0][1].set_exception(error)
        else:
            for (_, answer), body in zip(batch, bodies, strict=True):
                answer.set_result(body)

    def _options_of(self, message: ListRequest) -> str | None:
        """None for one that must stay alone: the items that it brings would be known to the others."""
        try:
            items = self._models.loaded(message.model).model.data.items
        except (InputError, HTTPException):
            return None
        if UNKNOWN in items.encode_few([event.item for event in message.history]):
            return None
        return message.model_dump_json(exclude=_OF_QUERY, exclude_unset=True)
