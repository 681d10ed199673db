"""Segment's tracking calls, as its own clients send them, turned into the events of `POST /events`."""

import zlib
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, ValidationError

from nextpick.data.vocabulary import known_as
from nextpick.errors import InputError
from nextpick.serve.guard import SEGMENT_PREFIX, check_write_key
from nextpick.serve.intake import UNDOING
from nextpick.serve.messages import MAX_BODY, described
from nextpick.serve.writing import Reception, receipt_response

_CALLS = ("batch", "track", "identify", "alias", "page", "screen", "group")
_GZIP = 16 + zlib.MAX_WBITS

Fields = dict[str, Any]


class _Product(BaseModel):
    """Values are checked as those of any event are."""

    product_id: Any = None
    sku: Any = None
    price: Any = None
    quantity: Any = None
    position: Any = None


class _Properties(_Product):
    products: list[_Product] | None = None
    order_id: Any = None
    model_id: Any = None


class _Call(BaseModel):
    type: str | None = None
    event: Any = None
    userId: Any = None
    anonymousId: Any = None
    previousId: Any = None
    messageId: str | int | None = None
    timestamp: Any = None
    originalTimestamp: Any = None
    properties: _Properties | None = None


class _Body(_Call):
    """One call, or a batch of them."""

    batch: list[Any] = []
    writeKey: str | None = None


def add_segment(app: FastAPI, reception: Reception, token: str | None) -> None:
    """Give the `app` Segment's routes into a `reception`. The write key is the `token`."""

    async def take(request: Request) -> Response:
        body = _parsed(await request.body(), request.headers.get("content-encoding"))
        check_write_key(request.headers, body.writeKey, token)
        kind = request.url.path.removeprefix(SEGMENT_PREFIX)
        calls = body.batch if kind == "batch" else [body.model_copy(update={"type": kind})]
        return receipt_response(await reception.calls(calls, _events_of))

    for kind in _CALLS:
        app.post(SEGMENT_PREFIX + kind, include_in_schema=False)(take)


def _parsed(body: bytes, encoding: str | None) -> _Body:
    if encoding == "gzip":
        try:
            body = zlib.decompressobj(_GZIP).decompress(body, MAX_BODY + 1)
        except zlib.error as error:
            raise HTTPException(400, f"body: {error}") from None
        if len(body) > MAX_BODY:
            raise HTTPException(413, f"body: it is over {MAX_BODY:,} bytes when unpacked.")
    try:
        return _Body.model_validate_json(body)
    except ValidationError as error:
        raise InputError(described(error.errors(), skipped=0)) from None


def _events_of(entry: Any) -> Iterator[Fields]:
    """A sign-in, or one event for each product. A call about neither gives none."""
    call = _Call.model_validate(entry)
    visitor = call.previousId if call.type == "alias" else call.anonymousId
    who = {"user": _unless_blank(call.userId), "visitor": _unless_blank(visitor)}
    properties = call.properties if call.type == "track" and call.properties else _Properties()
    products = properties.products or [properties]
    is_refund = properties.order_id is not None and known_as("events", str(call.event)) in UNDOING
    if not is_refund and all(_item_of(product) is None for product in products):
        if None not in who.values():
            yield who
        return
    for line, product in enumerate(products, 1):
        yield who | {
            "item": _item_of(product),
            "event": call.event,
            "time": call.timestamp or call.originalTimestamp,
            "id": None if call.messageId is None else f"{call.messageId} {line}",  # an order may have a product twice
            "basket": properties.order_id,
            "price": product.price,
            "quantity": product.quantity,
            "position": line if product.position is None and properties.products else product.position,
            "model_id": properties.model_id,
        }


def _item_of(product: _Product) -> Any:
    return _unless_blank(product.sku if _unless_blank(product.product_id) is None else product.product_id)


def _unless_blank(value: Any) -> Any:
    return None if value == "" else value
