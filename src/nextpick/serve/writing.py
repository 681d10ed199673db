"""The routes that write to the journal. Requests that come together share one write to the disk."""

import asyncio
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter
from pydantic import TypeAdapter, ValidationError

from nextpick.errors import InputError, JournalError
from nextpick.live.journal import Journal
from nextpick.live.records import Record
from nextpick.serve import messages
from nextpick.serve.intake import Intake
from nextpick.serve.models import Models

MOST_WAITING = 20_000  # records, in one worker
_ITEM_ROW = TypeAdapter(messages.ItemRow)


class Writer:
    """One worker's way into a `journal`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: list[tuple[list[Record], asyncio.Future[set[int]]]] = []
        self._unwritten = 0
        self._writing: asyncio.Task[None] | None = None

    def check_room(self) -> None:
        """Refuse a request, before any work on it, while too many records wait for the disk."""
        if self._unwritten >= MOST_WAITING:
            raise HTTPException(
                429, "Events come faster than they can be written. Send these again.", {"Retry-After": "1"}
            )

    async def write(self, records: list[Record]) -> set[int]:
        """Those keys of the `records` that were new, once all are durable."""
        written = asyncio.get_running_loop().create_future()
        self._waiting.append((records, written))
        self._unwritten += len(records)
        if self._writing is None:
            self._writing = asyncio.create_task(self._write_all())
        return await asyncio.shield(written)

    async def _write_all(self) -> None:
        while requests := self._waiting:
            self._waiting = []
            records = [record for request, _ in requests for record in request]
            try:
                new = await asyncio.to_thread(self._journal.append, records)
            except Exception as error:  # each request reports it, and later ones try again
                for _, written in requests:
                    written.set_exception(error)
            else:
                for request, written in requests:
                    written.set_result(keys := new.intersection(record.key for record in request))
                    new -= keys
            self._unwritten -= len(records)
        self._writing = None


@dataclass
class Outcome:
    """What became of a request's entries. See `messages.Receipt`."""

    accepted: int = 0
    duplicates: int = 0
    rejected: list[dict[str, Any]] = field(default_factory=list)

    def reject(self, index: int, error: ValidationError | InputError) -> None:
        """Note the `error` of the entry with this `index`."""
        detail = messages.described(error.errors(), skipped=0) if isinstance(error, ValidationError) else str(error)
        self.rejected.append({"index": index, "detail": detail})


class Reception:
    """Takes what is sent to a server's `models`, and counts it in a `registry`."""

    def __init__(self, models: Models, registry: CollectorRegistry) -> None:
        self._models = models
        self._writer = None if models.journal is None else Writer(models.journal)
        self._intake: Intake | None = None
        self._last_time = 0
        self._outcomes = Counter("nextpick_events", "Events and items that were sent", ["outcome"], registry=registry)

    async def events(self, events: Sequence[messages.LiveEvent | Any]) -> Outcome:
        """Write those `events` that are sound."""

        def records(intake: Intake, event: Any) -> list[Record]:
            if not isinstance(event, messages.LiveEvent):
                event = messages.LiveEvent.model_validate(event)
            if event.time is not None:
                return intake.of_event(event, now)
            # Each is later than the last, so that they keep their order. Only the items of a shown list share a time.
            is_impression = intake.is_impression(event)
            if not (is_impression and shown_list and event.item not in shown_list):
                shown_list.clear()
                self._last_time = max(self._last_time + 1, now)
            if is_impression:
                shown_list.add(event.item)
            return intake.of_event(event, self._last_time)

        shown_list: set[str | int | None] = set()
        now = time.time_ns() // 1_000_000
        self._last_time = min(self._last_time, now + messages.MAX_EVENTS)
        return await self._taken(events, records)

    async def calls(self, calls: Sequence[Any], events_of: Callable[[Any], Iterable[Any]]) -> Outcome:
        """Like `events`, for those of each of some `calls`. A rejection has its call's index."""
        receipt = Outcome()
        events: list[tuple[int, Any]] = []
        for index, call in enumerate(calls):
            try:
                events += [(index, event) for event in events_of(call)]
            except ValidationError as error:
                receipt.reject(index, error)
        self._outcomes.labels("rejected").inc(len(receipt.rejected))
        for start in range(0, len(events) or 1, messages.MAX_EVENTS):  # lists are answered in between
            some = events[start : start + messages.MAX_EVENTS]
            taken = await self.events([event for _, event in some])
            receipt.accepted += taken.accepted
            receipt.duplicates += taken.duplicates
            receipt.rejected += [each | {"index": some[each["index"]][0]} for each in taken.rejected]
        return receipt

    async def items(self, rows: Sequence[Any]) -> Outcome:
        """Like `events`, for `rows` of the catalogue."""
        return await self._taken(rows, lambda intake, row: [intake.of_item(_ITEM_ROW.validate_python(row))])

    async def _taken(self, entries: Sequence[Any], records_of: Callable[[Intake, Any], list[Record]]) -> Outcome:
        if self._writer is None:
            raise HTTPException(409, "This server has nowhere to keep that. Start it with --journal.")
        self._writer.check_room()
        intake = self._current_intake()
        sound: list[list[Record]] = []
        receipt = Outcome()
        for index, entry in enumerate(entries):
            try:
                sound.append(records_of(intake, entry))
            except (ValidationError, InputError) as error:
                receipt.reject(index, error)
        try:
            new = await self._writer.write([record for records in sound for record in records]) if sound else set()
        except JournalError as error:
            raise HTTPException(503, f"{error} Send these again.", {"Retry-After": "1"}) from None
        keys = [records[0].key for records in sound if records]
        receipt.duplicates = len(keys) - len(new.intersection(keys))
        receipt.accepted = len(sound) - receipt.duplicates
        counts = {"accepted": receipt.accepted, "duplicate": receipt.duplicates, "rejected": len(receipt.rejected)}
        for outcome, count in counts.items():
            if count:
                self._outcomes.labels(outcome).inc(count)
        return receipt

    def _current_intake(self) -> Intake:
        models = [self._models.loaded(name).stored for name in self._models.watchers]
        if self._intake is None or any(map(operator.is_not, models, self._intake.models)):
            self._intake = Intake(models)
        return self._intake


def receipt_response(receipt: Outcome) -> JSONResponse:
    """A `receipt` as an answer: a refusal if nothing was sound."""
    if receipt.rejected and not (receipt.accepted or receipt.duplicates):
        return JSONResponse(vars(receipt) | {"detail": receipt.rejected[0]["detail"]}, 422)
    return JSONResponse(vars(receipt))


def add_writing(app: FastAPI, reception: Reception, problems: dict[int | str, dict[str, Any]]) -> None:
    """Give the `app` the routes of a `reception`, which may fail with these `problems` too."""
    problems = problems | {
        409: {"model": messages.Problem, "description": "The server has no journal."},
        429: {"model": messages.Problem, "description": "Too many events wait to be written."},
    }

    @app.post("/events", response_model=messages.Receipt, responses=problems)
    async def events(message: messages.EventsRequest) -> JSONResponse:
        """Take events. When the answer comes, they are durable, and count in any later request."""
        return receipt_response(await reception.events(message.events))

    @app.post("/items", response_model=messages.Receipt, responses=problems)
    async def items(message: messages.ItemsRequest) -> JSONResponse:
        """Change attributes such as stock and prices, or add products, for the rules of any later request."""
        return receipt_response(await reception.items(message.items))
