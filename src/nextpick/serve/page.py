"""The routes of the try-it page. Its lists come from the public routes, like any caller's."""

from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from nextpick.model.model import Model
from nextpick.options.lists import MAX_K, Text
from nextpick.serve.messages import ToModel
from nextpick.serve.models import Models

_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'"
_SHOWN = 40  # products, users, or events of a history


class _Search(ToModel):
    text: str = Field(max_length=500, description="Words of a name or an id.")


class _Customer(ToModel):
    user: Text = Field(description="Their id.")


class _Names(ToModel):
    items: list[Text] = Field(max_length=MAX_K, description="Their ids.")


def add_page(app: FastAPI, models: Models) -> None:
    """Give the `app` a page on which to try the `models`."""
    package = files("nextpick.serve")
    html = (package / "page.html").read_bytes()
    script = (package / "page.js").read_bytes()
    get = partial(app.get, include_in_schema=False)
    post = partial(app.post, include_in_schema=False)

    @get("/")
    async def page() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})

    @get("/page.js")
    async def page_script() -> Response:
        return Response(script, media_type="text/javascript")

    @post("/page/about")
    def about(message: ToModel) -> dict[str, Any]:
        served = models.served(message.model)
        task = served.model.pipeline.task
        return {
            "models": models.names,
            "modelId": served.model.id,
            "task": task.name,
            "events": sorted(task.targets, key=task.targets.__getitem__, reverse=True),
            "takesCart": task.takes_cart,
            "sentEvent": None if models.journal is None else _lightest_event(served.model),
            "relatesItems": served.relates_items,
            "scoreMeans": _score_in_words(served.model),
            "users": served.browser.some_users(_SHOWN),
        }

    @post("/page/search")
    def search(message: _Search) -> dict[str, Any]:
        return models.served(message.model).browser.search(message.text, _SHOWN)

    @post("/page/customer")
    def customer(message: _Customer) -> dict[str, Any]:
        return models.served(message.model).browser.customer(message.user, _SHOWN)

    @post("/page/names")
    def names(message: _Names) -> list[str]:
        return models.served(message.model).browser.names(message.items)


def _lightest_event(model: Model) -> str:
    """What the page sends: a click, unless the model learns only from more than that."""
    schema = model.data.schema
    return "click" if schema.events_meaning("view") else schema.usual_event


def _score_in_words(model: Model) -> str:
    task = model.pipeline.task
    given = "" if task.may_stay_away or task.period_length else ", if they go on"
    return f"The score is the chance that the customer takes the product {task.horizon_in_words}{given}."
